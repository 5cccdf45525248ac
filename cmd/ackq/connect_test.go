package main

import "testing"

func TestEachURLOfAListIsRewritten(t *testing.T) {
	for _, text := range []string{`"amqp://u:hunter@h1:1,h2:2/v"`, "amqp://u:hunter@h1:1/v; amqp://u:hunter@h2:2/v\n"} {
		if got := withoutPassword(text); got != "amqp://u@h1:1/v,amqp://u@h2:2/v" {
			t.Errorf("for a child, %q became %s", text, got)
		}
		if got := streamURLOf(text); got != "rabbitmq-stream://u:hunter@h1:5552/v,rabbitmq-stream://u:hunter@h2:5552/v" {
			t.Errorf("for the stream plugin, %q became %s", text, got)
		}
	}
}
