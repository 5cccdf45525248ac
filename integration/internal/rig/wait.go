package rig

import (
	"testing"
	"time"
)

// Timeout bounds the rig's waits. It is generous, because only a failing test
// ever waits that long.
const Timeout = time.Minute

// Eventually polls cond, on the caller's goroutine, until it holds. After
// Timeout it fails the test with "timed out waiting until " and what.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	if !poll(cond) {
		t.Fatalf("timed out waiting until %s", what)
	}
}

// Receive returns the next value from c, or the zero value if c is closed. After
// Timeout it fails the test with "timed out waiting for " and what.
func Receive[T any](t testing.TB, what string, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(Timeout):
		t.Fatalf("timed out waiting for %s", what)
	}
	return value
}

func poll(cond func() bool) bool {
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}
