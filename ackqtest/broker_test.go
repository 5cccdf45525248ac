package ackqtest_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/ackq/ackq/ackqtest"
	"github.com/ackq/ackq/broker"
)

func ExampleListen() {
	b, err := ackqtest.Listen("localhost:0") // or a fixed port, for other programs to find
	if err != nil {
		panic(err)
	}
	defer b.Close()

	conn, err := broker.Dial(context.Background(), b.URL)
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	fmt.Println(conn.Status().Connected)
	// Output: true
}

func TestListenRefusesAllButLoopback(t *testing.T) {
	// The port is impossible, so that nothing is bound even if the check breaks.
	for _, addr := range []string{":99999", "0.0.0.0:99999", "[::]:99999", "192.0.2.1:99999", "127.0.0.1"} {
		if _, err := ackqtest.Listen(addr); err == nil || !strings.Contains(err.Error(), "not a loopback address") {
			t.Errorf("%s: %v", addr, err)
		}
	}
}
