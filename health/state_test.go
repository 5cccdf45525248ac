package health_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/ackq/ackq/health"
)

func ExampleState_MarshalText() {
	data, _ := json.Marshal([]health.State{health.Subscribed, health.Paused})
	fmt.Println(string(data))
	// Output: ["subscribed","paused"]
}

func ExampleState_UnmarshalText() {
	var s health.State
	err := s.UnmarshalText([]byte("draining"))
	fmt.Println(s, err)
	fmt.Println(s.UnmarshalText([]byte("busy")))
	// Output:
	// draining <nil>
	// health: unknown state "busy"; use one of idle, reconnecting, subscribing, subscribed, standby, stalled, stuck, paused, draining, closed
}

func TestStateRoundTripsAsText(t *testing.T) {
	for want := health.Idle - 1; want <= health.Closed+1; want++ {
		text, err := want.MarshalText()
		if named := want >= health.Idle && want <= health.Closed; err != nil || named && string(text) != want.String() {
			t.Errorf("%v is written as %q, %v", want, text, err)
		}
		got := health.State(99)
		if err := got.UnmarshalText(text); err != nil || got != want {
			t.Errorf("%q is read as %v, %v", text, got, err)
		}
	}
}

func TestStateDecodesOldAndNewJSON(t *testing.T) {
	type stored struct {
		Status health.Status
		Counts map[health.State]int
		Quoted health.State `json:",string"`
		Null   health.State
	}
	want := stored{health.Status{State: health.Subscribed}, map[health.State]int{health.Paused: 2}, health.Closed, health.Stuck}
	current, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	for _, data := range []string{string(current), `{"Status": {"State": 3}, "Counts": {"7": 2}, "Quoted": "9", "Null": null}`} {
		got := stored{Null: health.Stuck}
		if err := json.Unmarshal([]byte(data), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is read as %+v, %v", data, got, err)
		}
	}
}

func TestStateRefusesOtherJSON(t *testing.T) {
	for _, data := range []string{`"busy"`, `"Idle"`, `""`, `"null"`, `1.5`, `true`, `[3]`} {
		s := health.Paused
		if err := json.Unmarshal([]byte(data), &s); err == nil || !strings.Contains(err.Error(), "idle, reconnecting") || s != health.Paused {
			t.Errorf("%s is read as %v, %v", data, s, err)
		}
	}
}
