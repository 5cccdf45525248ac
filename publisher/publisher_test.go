package publisher_test

import (
	"context"
	"strings"
	"testing"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/publisher"
)

func TestNewChecksItsConfigFirst(t *testing.T) {
	conn := new(broker.Conn) // it would panic if used
	for want, cfg := range map[string]publisher.Config{
		"Config.MaxInFlight is -1":     {MaxInFlight: -1},
		"Config.MaxInFlight is 65537":  {MaxInFlight: 65537},
		"Config.Exchange is 256 bytes": {Exchange: strings.Repeat("x", 256)},
		"needs Config.Exchange":        {Partitions: 2},
		"Config.Partitions is 1025":    {Exchange: "x", Partitions: 1025},
		"Config.AllowUnroutable":       {Exchange: "x", Partitions: 2, AllowUnroutable: true},
		"not UTF-8":                    {Exchange: "\xff"},
	} {
		if _, err := publisher.New(context.Background(), conn, cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := publisher.New(context.Background(), nil, publisher.Config{}); err == nil {
		t.Error("a nil Conn was accepted")
	}
}
