package offset_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v4"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/internal/bubble"
	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/offsettest"
)

func filePath(t *testing.T) string {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	return filepath.Join(t.TempDir(), "positions.json")
}

func fileOK(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustOpenFile(t *testing.T, path string) *offset.File {
	t.Helper()
	f, err := offset.OpenFile(path)
	fileOK(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func wantInFile(t *testing.T, f *offset.File, group, stream string, want int64) {
	t.Helper()
	if got, found, err := f.Load(t.Context(), group, stream); got != want || !found || err != nil {
		t.Fatalf("Load(%q, %q) = %d, %t, %v; want %d", group, stream, got, found, err, want)
	}
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	fileOK(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// fileLog collects what slog's default logger writes.
func fileLog(t *testing.T) *bytes.Buffer {
	var out bytes.Buffer
	old := log.Writer()
	log.SetOutput(&out)
	t.Cleanup(func() { log.SetOutput(old) })
	return &out
}

func TestFileKeepsTheContract(t *testing.T) {
	path := filepath.Join(filePath(t), "new", "directories", "positions.json")
	offsettest.TestStore(t, func(t *testing.T) offset.Store { return mustOpenFile(t, path) })
}

func TestFileReadsAndWritesVersion1(t *testing.T) {
	path, fixture := filePath(t), fileText(t, "testdata/v1.json")
	fileOK(t, os.WriteFile(path, []byte(strings.ReplaceAll(fixture, "\n", "\r\n")), 0o600))
	f := mustOpenFile(t, path)
	wantInFile(t, f, "", "audit", -1)
	wantInFile(t, f, "billing", "orders-1", 1<<53+1)
	fileOK(t, f.Save(t.Context(), "billing", map[string]int64{"orders-0": 41}))
	for _, p := range []string{path, path + ".bak"} {
		if got := fileText(t, p); got != fixture {
			t.Errorf("%s holds\n%s\nwant\n%s", p, got, fixture)
		}
	}
}

func TestFileKeepsOrRefusesAnyName(t *testing.T) {
	path := filePath(t)
	f := mustOpenFile(t, path)
	names := []string{"", " ", "a\x00\n\b", `"\`, "<&>\u2028", "é\ufffd😀"}
	for i, name := range names {
		fileOK(t, f.Save(t.Context(), name, map[string]int64{name: int64(i)}))
	}
	for _, err := range []error{
		f.Save(t.Context(), "\xff", map[string]int64{"s": 1}),
		f.Save(t.Context(), "g", map[string]int64{"\xff": 1}),
		f.Save(t.Context(), "g", map[string]int64{"s": -2}),
	} {
		if !errors.Is(err, &backoff.PermanentError{}) {
			t.Errorf("got %v; want a permanent error", err)
		}
	}
	fileOK(t, f.Close())
	f = mustOpenFile(t, path)
	for i, name := range names {
		wantInFile(t, f, name, name, int64(i))
	}
}

func TestFileDamage(t *testing.T) {
	good := fileText(t, "testdata/v1.json")
	for name, bad := range map[string]string{
		"empty":         "",
		"truncated":     good[:len(good)/2],
		"flipped digit": strings.Replace(good, ": 41", ": 47", 1),
		"zeroed":        strings.Repeat("\x00", len(good)),
		"other JSON":    "{}",
	} {
		t.Run(name, func(t *testing.T) {
			path, logged := filePath(t), fileLog(t)
			for _, p := range []string{path, path + ".bak"} {
				fileOK(t, os.WriteFile(p, []byte(bad), 0o600))
				_, err := offset.OpenFile(path)
				if !errors.Is(err, offset.ErrDamaged) || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), "delete both") {
					t.Fatalf("with only a damaged %s: %v", p, err)
				}
				fileOK(t, os.Remove(p))
			}

			fileOK(t, os.WriteFile(path+".bak", []byte(good), 0o600))
			f := mustOpenFile(t, path) // the file is missing
			wantInFile(t, f, "billing", "orders-0", 41)
			fileOK(t, f.Close())

			logged.Reset()
			fileOK(t, os.WriteFile(path, []byte(bad), 0o600))
			f = mustOpenFile(t, path)
			f.BeforeReplace(func(string) error { return fs.ErrPermission })
			if f.Save(t.Context(), "billing", map[string]int64{"orders-0": 50}) == nil {
				t.Error("Save hid a failed write")
			}
			wantInFile(t, f, "billing", "orders-0", 41)
			if fileText(t, path+".bak") != good || strings.Count(logged.String(), "WARN") != 1 {
				t.Errorf("want the backup intact and one warning; logged:\n%s", logged)
			}
		})
	}
}

func TestFileOfANewerVersionIsNotDamage(t *testing.T) {
	path := filePath(t)
	fileOK(t, os.WriteFile(path, []byte(`{"checksum": [], "version": 2}`), 0o600))
	fileOK(t, os.WriteFile(path+".bak", []byte(fileText(t, "testdata/v1.json")), 0o600))
	if _, err := offset.OpenFile(path); err == nil || errors.Is(err, offset.ErrDamaged) || !strings.Contains(err.Error(), "upgrade ackq") {
		t.Fatalf("got %v", err)
	}
}

func TestFileIsLockedUntilClose(t *testing.T) {
	path := filePath(t)
	f := mustOpenFile(t, path)
	paths := []string{path}
	if os.Symlink(filepath.Base(path), path+"-link") == nil {
		paths = append(paths, path+"-link")
	}
	for _, p := range paths {
		if _, err := offset.OpenFile(p); !errors.Is(err, offset.ErrLocked) {
			t.Fatalf("opening %s too: %v", p, err)
		}
	}
	fileOK(t, f.Close())
	if err := f.Save(t.Context(), "g", map[string]int64{"s": 1}); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("Save after Close: %v", err)
	}
	mustOpenFile(t, path)
}

func TestFileOnAHangingDisk(t *testing.T) {
	path := filePath(t)
	bubble.Test(t, func(t *testing.T) {
		f, disk := mustOpenFile(t, path), make(chan struct{})
		f.BeforeReplace(func(string) error { <-disk; return nil })
		for position := range int64(2) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if err := f.Save(ctx, "g", map[string]int64{"s": position}); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("Save: %v", err)
			}
			cancel()
		}
		if f.Close() == nil {
			t.Error("Close hid the stuck write")
		}
		if _, err := offset.OpenFile(path); !errors.Is(err, offset.ErrLocked) {
			t.Errorf("opening during the stuck write: %v", err)
		}
		close(disk)
		synctest.Wait()
		// The second Save never had its turn.
		wantInFile(t, mustOpenFile(t, path), "g", "s", 0)
	})
}

func TestFileSurvivesSIGKILL(t *testing.T) {
	const env, streams = "ACKQ_TEST_FILE_CHILD", 500
	if path := os.Getenv(env); path != "" {
		f := mustOpenFile(t, path)
		for n := int64(0); ; n++ {
			positions := map[string]int64{}
			for i := range streams {
				positions[strconv.Itoa(i)] = n
			}
			fileOK(t, f.Save(t.Context(), "g", positions))
			fmt.Println(n)
		}
	}
	path, logged := filePath(t), fileLog(t)
	for range 15 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestFileSurvivesSIGKILL$")
		child.Env = append(os.Environ(), env+"="+path)
		out, err := child.StdoutPipe()
		fileOK(t, err)
		fileOK(t, child.Start())
		lines := bufio.NewScanner(out)
		lines.Scan()
		last := lines.Text()
		if _, err := offset.OpenFile(path); !errors.Is(err, offset.ErrLocked) {
			t.Fatalf("opening beside the child, which said %q: %v", last, err)
		}
		time.Sleep(rand.N(20 * time.Millisecond)) // to vary the step that the kill hits
		fileOK(t, child.Process.Kill())
		for lines.Scan() {
			last = lines.Text()
		}
		_ = child.Wait()
		saved, err := strconv.ParseInt(last, 10, 64)
		fileOK(t, err)

		f := mustOpenFile(t, path)
		got, _, _ := f.Load(t.Context(), "g", "0")
		if got != saved && got != saved+1 || logged.Len() > 0 {
			t.Fatalf("position %d after %d was saved; logged: %s", got, saved, logged)
		}
		wantInFile(t, f, "g", strconv.Itoa(streams-1), got)
		fileOK(t, f.Close())
	}
}
