package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/publisher"
)

func TestRetireOfASharedNameNeedsAChoice(t *testing.T) {
	for flag, stays := range map[string]string{"--plain": "q-0", "--partitioned": "q"} {
		t.Run(flag, func(t *testing.T) {
			s := newScene(t)
			s.parkThree()
			s.must(s.conn.DeclarePartitions(s.ctx, "q", 1, broker.QueueOptions{}))
			s.send("q", envelope.Message{ID: "x"})
			s.send("q-0", envelope.Message{ID: "x"})
			s.ackq("pause", "q").exits(exitOK)
			s.ackq("retire", "q", "--force", "-y").exits(exitFailed).says("--plain", "--partitioned")
			s.ackq("retire", "q", "--force", "-y", flag).exits(exitOK).prints("and 1 message")
			s.ackq("retire", "q", "--force", "-y", flag).exits(exitNotFound)
			s.holds(stays, "x")
			s.holds("q.dlq", "abc")
			s.ackq("status", "q").exits(exitOK).prints("paused")
		})
	}
}

func TestRetireDeletesNoMoreThanWasConfirmed(t *testing.T) {
	s := newScene(t)
	s.send("q", envelope.Message{ID: "a"})
	stdin, answer := io.Pipe()
	defer func() { _ = answer.Close() }()
	c := s.start(process{stdin: stdin, stdinIsTerminal: true}, "retire", "q", "--force")
	c.awaitNote("and 1 message?")
	s.send("q", envelope.Message{ID: "b"})
	_, err := io.WriteString(answer, "y\n")
	s.must(err)
	c.exits(exitFailed).says("it has 2, and you confirmed 1")
	s.holds("q", "ab")
}

func TestRetireKeepsAnotherDeadLetterQueue(t *testing.T) {
	s := newScene(t)
	s.must(s.conn.DeclareQueue(s.ctx, "dead", broker.QueueOptions{NoDeadLetter: true}))
	s.send("dead", envelope.Message{ID: "a"})
	s.ackq("retire", "q", "-y", "--dead-letter-queue=dead").exits(exitFailed).says(`"dead" holds 1 dead letter`)
	s.ackq("retire", "q", "-y", "--dead-letter-queue=dead", "--force").exits(exitOK).prints("and 0 messages")
	s.holds("dead", "a")
}

func TestRetireKeepsTheOriginalsOfAnotherQueue(t *testing.T) {
	s := newScene(t)
	s.must(s.conn.DeclareQueue(s.ctx, "q.originals.dlq", broker.QueueOptions{NoDeadLetter: true}))
	s.send("q.originals.dlq", envelope.Message{ID: "a"})
	s.ackq("retire", "q.originals", "--force", "-y").exits(exitNotFound).says("ackq dlq purge q --originals")
	s.must(s.conn.DeclareQueue(s.ctx, "q.originals", broker.QueueOptions{NoDeadLetter: true}))
	s.ackq("retire", "q.originals", "--force", "-y").exits(exitOK)
	s.holds("q.originals.dlq", "a")
}

func TestRetireSaysWhenTheNameIsFree(t *testing.T) {
	s := newScene(t)
	pub, err := publisher.New(s.ctx, s.conn, publisher.Config{})
	s.must(err)
	due := time.Now().Add(time.Hour)
	s.must(pub.PublishAt(s.ctx, "q", envelope.Message{}, due))
	s.must(pub.Close(s.ctx))
	_, text, _ := strings.Cut(s.ackq("retire", "q", "--force", "-y").exits(exitOK).stderr.String(), "do not use the name before ")
	if free, err := time.Parse(time.RFC3339+".\n", text); err != nil || free.Before(due) {
		t.Errorf("it is due at %v, and the notice gives %q", due, text)
	}
}
