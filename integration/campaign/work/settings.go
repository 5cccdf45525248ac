package work

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"time"
)

// SettingsVariable has a process's Settings as JSON.
const SettingsVariable = "ACKQ_TEST_CAMPAIGN"

// Settings are what the campaign tells a process that it starts.
type Settings struct {
	Role             string
	URLs, StreamURLs []string
	Database         string
	Mended           string // a directory with a file for each poison message that now succeeds
	Rate, StreamRate int    // messages a second
}

// ReadSettings reads SettingsVariable.
func ReadSettings() (s Settings, err error) {
	err = json.Unmarshal([]byte(os.Getenv(SettingsVariable)), &s)
	return s, err
}

// KeepTrying repeats a step of a process's start that a fault can make fail, as a service manager would.
func KeepTrying[T any](ctx context.Context, step func() (T, error)) (T, error) {
	for {
		result, err := step()
		if err == nil || ctx.Err() != nil {
			return result, ctx.Err()
		}
		log.Print("starting: ", err)
		time.Sleep(300 * time.Millisecond)
	}
}
