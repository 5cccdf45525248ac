package offsettest_test

import (
	"path/filepath"
	"testing"

	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/offsettest"
)

func ExampleTestStore() {
	// In a test file, this is func TestMyStore(t *testing.T).
	_ = func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "positions.json")
		offsettest.TestStore(t, func(t *testing.T) offset.Store {
			store, err := offset.OpenFile(path)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = store.Close() })
			return store
		})
	}
}
