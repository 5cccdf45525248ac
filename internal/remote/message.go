package remote

import (
	"encoding/json"
	"math"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A question goes to every worker of a queue. Its type is all that it says. Its reply-to is the
// routing key for the answers, which carry its correlation ID.
type question string

const (
	askReport question = "report"
	askRetry  question = "retry"
)

const (
	workersKey = "workers" // the routing key of questions

	typeAnswer = "answer"
	typeEcho   = "echo" // an observer sends one to itself, to see that its binding is still there

	answerVersion = 1
	maxAnswer     = 64 << 10
)

// An answer is the body of a worker's reply to either question.
type answer struct {
	Version int    `json:"v"`
	Report  Report `json:"report"`
	Woken   int    `json:"woken,omitempty"` // how many waits askRetry has ended
}

// A reply is an answer on its way to an observer.
type reply struct {
	key string
	msg amqp.Publishing
}

func newReply(to *amqp.Delivery, a answer) reply {
	a.Version = answerVersion
	body, _ := json.Marshal(a) // it holds only strings, integers and a recent time
	return reply{to.ReplyTo, amqp.Publishing{Type: typeAnswer, CorrelationId: to.CorrelationId, ContentType: "application/json", Body: body}}
}

// decodeAnswer reports false for a body that is no answer of this version.
func decodeAnswer(body []byte) (a answer, ok bool) {
	if len(body) > maxAnswer || json.Unmarshal(body, &a) != nil || a.Version != answerVersion || !a.Report.valid() || a.Woken < 0 || a.Woken > math.MaxInt32 {
		return answer{}, false
	}
	a.Report.bound()
	return a, true
}
