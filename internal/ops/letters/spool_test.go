package letters

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func setTempDir(t *testing.T, dir string) {
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir) // Windows
}

func TestSpool(t *testing.T) {
	dir := t.TempDir()
	setTempDir(t, dir)
	want := make([]byte, 2*spoolMemory+100)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	var s Spool
	rest := want
	for _, n := range []int{0, 10, spoolMemory - 10, 1, spoolMemory + 1, 98} {
		if written, err := s.Write(rest[:n]); written != n || err != nil || len(s.tail) > spoolMemory {
			t.Fatalf("wrote %d of %d, with %d in memory: %v", written, n, len(s.tail), err)
		}
		rest = rest[n:]
	}
	if got, err := io.ReadAll(io.NewSectionReader(&s, 0, s.Size()+1)); !bytes.Equal(got, want) || err != nil {
		t.Fatalf("read %d of %d bytes, or other ones: %v", len(got), len(want), err)
	}
	c := cursor{spool: &s, ahead: 64}
	for _, at := range [][2]int{{0, 1}, {60, 10}, {len(want) - 150, 150}, {5, 200}, {len(want), 0}} {
		if got, err := c.at(int64(at[0]), at[1]); !bytes.Equal(got, want[at[0]:][:at[1]]) || err != nil {
			t.Errorf("at %v: got other bytes, or %v", at, err)
		}
	}
	if _, err := c.at(int64(len(want))-1, 2); !errors.Is(err, io.EOF) {
		t.Errorf("a read beyond the end returned %v", err)
	}
	if files, _ := os.ReadDir(dir); len(files) > 0 && runtime.GOOS != "windows" {
		t.Errorf("a crash would leave %v", files)
	}

	s.Close()
	_, writeErr := s.Write([]byte("x"))
	if _, err := s.ReadAt(make([]byte, 1), 0); !errors.Is(err, os.ErrClosed) || !errors.Is(writeErr, os.ErrClosed) {
		t.Errorf("after Close: %v and %v", err, writeErr)
	}
}

func TestSpoolWithNoTempDir(t *testing.T) {
	setTempDir(t, filepath.Join(t.TempDir(), "missing"))
	var s Spool
	defer s.Close()
	_, smallErr := s.Write([]byte("kept"))
	if _, err := s.Write(make([]byte, spoolMemory)); smallErr != nil || err == nil || !strings.Contains(err.Error(), "TMPDIR") {
		t.Errorf("the writes returned %v and %v", smallErr, err)
	}
	if got, _ := io.ReadAll(io.NewSectionReader(&s, 0, s.Size())); string(got) != "kept" {
		t.Errorf("it holds %.20q", got)
	}
}
