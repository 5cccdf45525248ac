package work

import (
	"encoding/json"
	"log"
	"os"
	"time"
)

// A Time is in µs since 1970, and 0 if there is none. All processes and the database share one clock.
type Time int64

// Now returns the present Time.
func Now() Time { return Time(time.Now().UnixMicro()) }

// Sub returns t - u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }

func (t Time) String() string { return time.UnixMicro(int64(t)).Format("15:04:05.000") }

// A Report is a line that a process writes for the campaign.
type Report struct {
	Confirmed []Message `json:",omitempty"`
	Refused   []Message `json:",omitempty"`
	Runs      []Run     `json:",omitempty"`
	Statuses  []Status  `json:",omitempty"`
	Usage     *Usage    `json:",omitempty"`
	Resting   bool      `json:",omitempty"` // from a publisher: each message has its outcome
	Console   string    `json:",omitempty"` // its URL
}

// Send writes r to stdout. What has been written there survives a SIGKILL.
func (r Report) Send() {
	if err := json.NewEncoder(os.Stdout).Encode(r); err != nil {
		log.Fatal("the campaign is gone: ", err)
	}
}

// A Run is one attempt at a message. It is reported before the verdict is given.
type Run struct {
	Message
	Attempt int  `json:"a"`
	Failed  bool `json:"f,omitempty"`
	Sent    Time `json:"s"`
	Due     Time `json:"d,omitempty"`
	Start   Time `json:"b"`
	End     Time `json:"e"`
}

// A Status is the part of a consumer's status that can explain a stall.
type Status struct {
	Name, State, Err, WaitingFor, Reason string
	Kept                                 string `json:",omitempty"`
	Unowned                              []int  `json:",omitempty"` // partitions
}

// A Usage is what a process holds.
type Usage struct{ Goroutines, Sockets, Heap int }
