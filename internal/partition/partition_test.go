package partition

import "testing"

// docs/partitions.md gives these to producers in other languages.
func TestTheDocumentedRoutes(t *testing.T) {
	for key, want := range map[string]string{"account-7": "0/12", "42": "9/12", "müller": "6/12", "": "10/12"} {
		if got := (Layout{"orders", 12}).Route(key); got != want {
			t.Errorf("%q, with the hash %d, goes to %s", key, murmur3(key), got)
		}
	}
}

func TestNumberReadsOnlyTheNamesOfPartitions(t *testing.T) {
	l := Layout{"orders", 2}
	for queue, want := range map[string]bool{"orders-7": true, "7": false, "orders-07": false, "orders--1": false, "orders-1024": false, "orders": false} {
		if n, ok := l.Number(queue); ok != want || ok && n != 7 {
			t.Errorf("%q gives %d, %v", queue, n, ok)
		}
	}
}
