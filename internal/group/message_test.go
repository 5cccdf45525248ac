package group

import (
	"encoding/json"
	"testing"
)

func TestTheFormOfMessagesStaysReadable(t *testing.T) {
	for _, text := range []string{
		`{"kind":"report","from":"a","at":5,"partitions":2,"report":{"name":"host/1/ab","holds":[1],"only":[],"backlog":{"1":7}}}`,
		`{"kind":"hello","from":"a","at":5,"partitions":2,"report":{"name":"host/1/ab"}}`,
		`{"kind":"plan","from":"a","at":5,"partitions":2,"plan":{"ids":["a"],"names":["n"],"next":[0,0],"owner":[0,-1],"backlog":[3,-1]}}`,
		`{"kind":"bye","from":"a","at":5,"partitions":2}`,
	} {
		msg, ok := decode([]byte(text))
		if again, _ := json.Marshal(msg); !ok || string(again) != text {
			t.Errorf("%s is read (%v) as %s", text, ok, again)
		}
	}
}

func TestADamagedMessageIsIgnored(t *testing.T) {
	for _, text := range []string{
		``, `null`, `[]`, `{"kind":"plan","from":"a","partitions":1}`,
		`{"kind":"report","from":"a","partitions":2,"report":{"holds":[2]}}`,
		`{"kind":"report","from":"a","partitions":2,"report":{"holds":[-1]}}`,
		`{"kind":"plan","from":"a","partitions":1,"plan":{"ids":["a"],"names":["n"],"next":[1],"owner":[0],"backlog":[0]}}`,
		`{"kind":"plan","from":"a","partitions":1,"plan":{"ids":["a"],"names":[],"next":[0],"owner":[0],"backlog":[0]}}`,
		`{"kind":"plan","from":"a","partitions":2,"plan":{"ids":["a"],"names":["n"],"next":[0],"owner":[0],"backlog":[0]}}`,
	} {
		if _, ok := decode([]byte(text)); ok {
			t.Errorf("%s is accepted", text)
		}
	}
}
