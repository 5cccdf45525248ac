package remote

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/internal/topology"
)

func TestNewReport(t *testing.T) {
	r := NewReport(health.Status{
		State: health.Stalled, Err: errors.New("two\nlines"), Window: 7, Counters: health.Counters{Acked: 3},
		Group: &health.Group{Partitions: []health.Partition{{Number: 0}, {Number: 1, Mine: true}}},
	})
	if r.State != "stalled" || r.Error != "two lines" || r.Window != 7 || r.Acked != 3 || !slices.Equal(r.Partitions, []int{1}) ||
		!strings.HasSuffix(r.Process, fmt.Sprint("/", os.Getpid())) {
		t.Errorf("got %+v", r)
	}
}

func TestAnAnswerIsBounded(t *testing.T) {
	body := fmt.Sprintf(`{"v":1,"later":true,"report":{"id":"a","state":"\u001b[2J","reason":%q,"partitions":[%s0]}}`,
		strings.Repeat("é", 5000), strings.Repeat("0,", 5000))
	a, ok := decodeAnswer([]byte(body))
	if r := a.Report; !ok || r.State != " [2J" || r.Reason != strings.Repeat("é", maxText) || len(r.Partitions) != 1024 {
		t.Errorf("got %v, %.200v", ok, fmt.Sprint(a))
	}
	for _, body := range []string{
		``, `[]`, `{"v":2,"report":{"id":"a"}}`, `{"v":1,"report":{}}`, `{"v":1,"woken":-1,"report":{"id":"a"}}`,
		`{"v":1,"report":{"id":"a"}}` + strings.Repeat(" ", maxAnswer),
	} {
		if _, ok := decodeAnswer([]byte(body)); ok {
			t.Errorf("%.50q is taken for an answer", body)
		}
	}
}

func TestACallKeepsOnlySoManyAnswers(t *testing.T) {
	var cs calls
	names := topology.ControlOf("q")
	c := cs.begin(map[string]*target{"q": {names: names}})
	for i := range 2 * maxAnswersEach {
		msg := newReply(&amqp.Delivery{CorrelationId: c.id}, answer{Report: Report{ID: fmt.Sprint(i)}}).msg
		cs.deliver(&amqp.Delivery{Exchange: names.Workers, Type: msg.Type, CorrelationId: msg.CorrelationId, Body: msg.Body})
	}
	if n := len(c.heard[names.Workers].answers); n != maxAnswersEach {
		t.Errorf("it has kept %d", n)
	}
}

// Workers and operators of different releases must understand each other.
func TestVersion1IsRead(t *testing.T) {
	body, err := os.ReadFile("testdata/answer-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	a, ok := decodeAnswer(body)
	if again := newReply(new(amqp.Delivery), a).msg.Body; !ok || string(again) != strings.TrimSpace(string(body)) {
		t.Errorf("got %v, %s", ok, again)
	}
}
