package topology

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func inequivalentArg(name, rest string) error {
	return &amqp.Error{
		Code: amqp.PreconditionFailed, Server: true,
		Reason: "PRECONDITION_FAILED - inequivalent arg '" + name + "' for queue 'q' in vhost '/': received " + rest,
	}
}

func TestParseDifference(t *testing.T) {
	for rest, want := range map[string]difference{
		"the value 'quorum' of type 'longstr' but current is none": {name: ArgType},
		"'quorum' but current is 'classic'":                        {name: ArgType, have: Classic},
		"none but current is the value '60' of type 'signedint'":   {name: ArgTTL, have: int64(60)},
		"'true' but current is 'false'":                            {name: FlagDurable, have: false},
		"'a' but current is '42'":                                  {name: ArgDeadKey, have: "42"},
		"'a' but current is ''":                                    {name: ArgDeadExchange, have: ""},
		"'a' but current is 'it's none'":                           {name: ArgDeadExchange, have: "it's none"},
		"'a' but current is 'b'...":                                {name: ArgDeadExchange, unknown: true},
	} {
		if got, ok := parseDifference(inequivalentArg(want.name, rest)); !ok || got != want {
			t.Errorf("%s: got %#v, want %#v", rest, got, want)
		}
	}
}

func TestReconcileEndsWhateverTheBrokerSays(t *testing.T) {
	for _, rest := range []string{"'a' but current is 'b'", "the val..."} {
		for _, asked := range []bool{false, true} {
			want, _ := NewQueue("q", options{SingleActiveConsumer: asked})
			tries := 0
			found, differences, err := reconcile(&want, func(*Queue) error {
				if tries++; tries > 10 {
					t.Fatal("it goes on and on")
				}
				return inequivalentArg(ArgDeadExchange, rest)
			})
			if asked && (err == nil || !strings.Contains(err.Error(), ArgSingleActive+" cannot be checked")) {
				t.Errorf("%s: an option went unchecked, with error %v", rest, err)
			}
			if !asked && (err != nil || found.Verified || len(differences) != 1 || found.Args[ArgDeadExchange] != nil) {
				t.Errorf("%s: found %+v with %v and error %v", rest, found, differences, err)
			}
			if want.Args[ArgDeadExchange] != "q.dlx" {
				t.Error("the wanted queue was changed")
			}
		}
	}
}
