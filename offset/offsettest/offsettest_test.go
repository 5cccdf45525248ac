package offsettest_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/offset"
	"github.com/ackq/ackq/offset/offsettest"
)

const flawEnv = "ACKQ_TEST_FLAW"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// flawed is a store in memory that is right but for its flaw.
type flawed struct {
	flaw string
	mu   sync.Mutex
	data map[[2]string]func() int64
}

func (s *flawed) key(group, stream string) [2]string {
	switch s.flaw {
	case "ignores the group":
		group = ""
	case "ignores the stream":
		stream = ""
	case "ignores case":
		group = strings.ToLower(group)
	}
	return [2]string{group, stream}
}

func (s *flawed) Load(_ context.Context, group, stream string) (int64, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if get, ok := s.data[s.key(group, stream)]; ok {
		return get(), s.flaw != "loses zero" || get() != 0, nil
	}
	return 0, s.flaw == "always finds", nil
}

func (s *flawed) Save(ctx context.Context, group string, positions map[string]int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() == nil:
	case s.flaw == "pretends to save":
		return nil
	case s.flaw == "hides the context's error":
		return errors.New("failed")
	default:
		return ctx.Err()
	}
	if s.flaw == "keeps one group" {
		for key := range s.data {
			if key[0] != group {
				delete(s.data, key)
			}
		}
	}
	for stream, position := range positions {
		key := s.key(group, stream)
		old, exists := s.data[key]
		s.data[key] = func() int64 { return position }
		switch s.flaw {
		case "rounds":
			position = int64(float64(position))
		case "only rises":
			if exists {
				position = max(position, old())
			}
		case "keeps the map":
			s.data[key] = func() int64 { return positions[stream] }
		case "empties the map":
			delete(positions, stream)
		case "saves one stream":
			return nil
		}
	}
	return nil
}

func TestSoundStore(t *testing.T) {
	s := &flawed{flaw: os.Getenv(flawEnv), data: map[[2]string]func() int64{}}
	offsettest.TestStore(t, func(*testing.T) offset.Store {
		if s.flaw == "forgets" {
			clear(s.data)
		}
		return s
	})
}

// A failure cannot be taken back, so each flawed store is checked in a child process.
func TestFlawsAreFound(t *testing.T) {
	for flaw, check := range map[string]string{
		"always finds":              "NotFound",
		"loses zero":                "RoundTrip",
		"rounds":                    "RoundTrip",
		"only rises":                "LowerOverwrites",
		"ignores the group":         "GroupsApart",
		"ignores case":              "GroupsApart",
		"ignores the stream":        "StreamsApart",
		"saves one stream":          "SeveralStreams",
		"keeps the map":             "MapUntouched",
		"empties the map":           "MapUntouched",
		"pretends to save":          "EndedContext",
		"hides the context's error": "EndedContext",
		"keeps one group":           "Concurrent",
		"forgets":                   "Reopened-load",
	} {
		t.Run(flaw, func(t *testing.T) {
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSoundStore$")
			child.Env = append(os.Environ(), flawEnv+"="+flaw)
			out, err := child.CombinedOutput()
			if err == nil || !strings.Contains(string(out), "--- FAIL: TestSoundStore/"+check+" ") {
				t.Errorf("want %s to fail; got %v:\n%s", check, err, out)
			}
		})
	}
}
