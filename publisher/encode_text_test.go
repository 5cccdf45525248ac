package publisher_test

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/ackq/ackq/publisher"
)

func TestJSONDoesNotAlterText(t *testing.T) {
	type order struct {
		Names  []any
		Hidden string `json:"-"`
	}
	for _, v := range []any{"caf\xe9", map[string]int{"caf\xe9": 1}, &order{Names: []any{nil, "caf\xe9"}}} {
		if m, err := publisher.JSON(v); !errors.Is(err, publisher.ErrInvalid) {
			t.Errorf("it gave %s, %v", m.Body, err)
		}
	}
	if _, err := publisher.JSON(order{Names: []any{"\uFFFD", `\ufffd`, json.RawMessage(`"\ufffd"`), []byte{0xe9}}, Hidden: "\xe9"}); err != nil {
		t.Error(err)
	}
}
