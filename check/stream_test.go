package check_test

import (
	"testing"

	"github.com/ackq/ackq/check"
	"github.com/ackq/ackq/stream"
)

func TestWhatAStreamReaderNeeds(t *testing.T) {
	named := func() *api {
		return newAPI("4.2.5").add("exchanges/%2F", def{"name": "s", "type": "direct", "arguments": def{"x-super-stream": true}}).
			queue("s-eu", "stream", nil).
			set("exchanges/%2F/s/bindings/source", []def{{"source": "s", "destination": "s-eu", "destination_type": "queue"}})
	}
	readOnly := def{"configure": "@ungrouped", "write": "@ungrouped", "read": "@ungrouped|^s-eu$"}
	for name, c := range map[string]struct {
		api  *api
		keys []string
		want string
	}{
		"named partitions are only read":     {named().set("permissions/%2F/guest", readOnly), []string{"eu"}, ""},
		"so are those that are found":        {named().set("permissions/%2F/guest", readOnly), nil, ""},
		"a missing one is not declared":      {named(), []string{"eu", "us"}, "danger s-us missing"},
		"a stream of the exchange's name":    {named().queue("s", "stream", nil).policy("p", "eu$", 0, def{"max-length-bytes": 5}), []string{"eu"}, "danger s-eu max-length-bytes"},
		"a consumer timeout repeats nothing": {newAPI("4.2.5").policy("p", "^s$", 0, def{"consumer-timeout": 1000}), nil, ""},
	} {
		report, _ := c.api.run(t, check.Config{Streams: []check.Stream{{Name: "s", Options: stream.Options{BindingKeys: c.keys}}}})
		if got := brief(report); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
