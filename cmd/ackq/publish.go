package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/ackq/ackq/broker"
	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/ops/display"
	"github.com/ackq/ackq/internal/ops/silence"
	"github.com/ackq/ackq/publisher"
	"github.com/ackq/ackq/stream"
)

const (
	maxInFlight  = 512
	confirmGrace = 2 * time.Second // for what is in flight when publishing stops early
)

// A publishRun is one run of the publish command.
type publishRun struct {
	*app
	key, exchange, file, contentType, partitionKey string

	id, messageType, correlationID string

	bindingKeys []string
	partitions  count

	headers    map[string]any
	fromExport bool
	perSecond  rateLimit
	when       schedule

	split    string
	splitter splitter
	maxBytes byteLimit

	sender interface {
		Send(context.Context, string, envelope.Message) (*publisher.Receipt, error)
	}
	byKey     bool         // KEY names a stream or a partitioned queue, so each message needs a key of its own
	unsure    *broker.Conn // set until the first message has shown whether the exchange is a partitioned queue's
	confirmed atomic.Int64
}

type publishResult struct {
	Published  int  `json:"published"`
	Complete   bool `json:"complete"`
	FailedLine int  `json:"failed_line,omitempty"`
}

func (a *app) publishCommand() *cobra.Command {
	p := &publishRun{app: a, headers: map[string]any{}, maxBytes: defaultMaxBytes}
	var headers []string
	cmd := &cobra.Command{
		Use: "publish KEY", Short: "Publish each line of stdin or a file as a confirmed message",
		Long: "Publish each line of stdin or a file as a confirmed message. --split cuts the input in other ways.\n" +
			"Without --exchange, KEY is the name of a queue, a stream or a super stream, which must exist.\n" +
			"For a partitioned queue or a super stream, --partition-key gives the messages' key.",
		Example: "  echo '{\"order\":42}' | ackq publish payments\n  ackq publish payments --split json --file orders.json\n" +
			"  ackq publish payments --from-export --file dead.jsonl\n  echo 42 | ackq publish reminders --in 72h",
		Args: func(cmd *cobra.Command, args []string) error {
			if p.exchange != "" && len(args) == 1 && args[0] == "" { // as for a fanout
				return nil
			}
			return exactArgs("KEY")(cmd, args)
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if p.key = args[0]; p.exchange != "" && (p.partitionKey != "" || len(p.bindingKeys) > 0) {
				return usagef("--partition-key and --binding-keys are for a stream or a partitioned queue named as KEY; leave out --exchange")
			} else if p.partitions > 0 && len(p.bindingKeys) > 0 {
				return usagef("--partitions is for a queue, and --binding-keys for a super stream; leave out one of them")
			}
			for _, name := range []string{"type", "id", "correlation-id"} {
				if f := cmd.Flags().Lookup(name); f.Changed && f.Value.String() == "" {
					return usagef("--%s is empty; give it a value or leave it out", name)
				}
			}
			for _, h := range headers {
				name, value, ok := strings.Cut(h, "=")
				if !ok || name == "" {
					return usagef("--header takes NAME=VALUE")
				}
				p.headers[name] = value
			}
			if err := cmp.Or(p.when.check(), p.chooseSplitter()); err != nil {
				return err
			}
			in, done, err := a.openInput(p.file)
			if err != nil {
				return err
			}
			defer done()
			if a.stdin = in; a.stdinIsTerminal && (p.file == "" || p.file == "-") {
				if p.split == byNone {
					a.errOut.printf("type the message, and end with Ctrl-D")
				} else {
					a.errOut.printf("type one message on each line, and end with Ctrl-D")
				}
			}
			return a.withConn(cmd.Context(), p.run)
		},
	}
	f := cmd.Flags()
	f.StringVar(&p.exchange, "exchange", "", "publish to this `exchange`, with KEY as the routing key")
	f.StringVarP(&p.file, "file", "f", "", "read this `file` instead of stdin")
	f.BoolVar(&p.fromExport, "from-export", false, "the input is from 'dlq export' or 'tail --json', in any layout")
	f.StringVar(&p.split, "split", "", "`how` to cut the input into messages: lines (the default), json (each value, or each element of an array) or none")
	f.Var(&p.maxBytes, "max-bytes", "refuse a line, JSON value or whole input of more than N bytes")
	f.StringVar(&p.contentType, "content-type", "", "the messages' content `type`")
	f.StringVar(&p.messageType, "type", "", "the messages' `type`")
	f.StringVar(&p.id, "id", "", "the `ID` of the message, if the input is only one (default a new one for each)")
	f.StringVar(&p.correlationID, "correlation-id", "", "the messages' correlation `ID`")
	f.StringArrayVar(&headers, "header", nil, "add a string header, as `NAME=VALUE` (repeatable)")
	f.StringVar(&p.partitionKey, "partition-key", "", "the `key` that picks the partition of a queue or a super stream")
	f.Var(&p.partitions, "partitions", "the queue has N partitions (default as the broker says)")
	f.StringSliceVar(&p.bindingKeys, "binding-keys", nil, bindingKeysUsage+"; the partition key must be one of them")
	f.Var(&p.perSecond, "rate", "publish at most N messages a second")
	p.when.addFlags(cmd)
	return cmd
}

// open finds out what KEY names. Closing the connection closes the publisher.
func (p *publishRun) open(ctx context.Context, conn *broker.Conn) (err error) {
	ctx, cancel := silence.WithTimeout(ctx, conn, p.timeout)
	defer cancel()
	var missing error
	if p.exchange == "" {
		// Any other error is left to the publish: a user may have permission to publish but not to inspect.
		if _, err := conn.Inspect(ctx, p.key); errors.Is(err, broker.ErrNotFound) {
			missing = err
		}
	}
	p.byKey = missing != nil || p.partitionKey != "" || len(p.bindingKeys) > 0
	// A number would reach the partition of that number, and no error would show the mistake.
	// Nor would one show that a scheduled message is unroutable.
	if p.partitions > 0 || p.byKey && len(p.bindingKeys) == 0 || p.exchange != "" && (partitionRoutingKey.MatchString(p.key) || p.when.isSet()) {
		if partitioned, err := p.openPartitioned(ctx, conn); partitioned || err != nil {
			return err
		}
	} else if p.exchange != "" {
		p.unsure = conn
	}
	if !p.byKey {
		return p.openPublisher(ctx, conn, publisher.Config{Exchange: p.exchange})
	}
	p.sender, err = stream.NewPublisher(ctx, conn, stream.PublisherConfig{
		Stream: p.key, Options: stream.Options{BindingKeys: p.bindingKeys}, NoDeclare: true, MaxInFlight: maxInFlight,
	})
	switch {
	case asksForBindingKeys(err): // this error is more useful than "the queue is missing"
	case errors.Is(err, broker.ErrNotFound) && missing != nil:
		return fmt.Errorf("%w, start its worker first, or pass --exchange if it is a routing key", missing)
	case err == nil && p.when.isSet():
		return usagef("--at and --in do not work with a stream's partition key; name a plain stream or one partition as KEY, with no --partition-key")
	case err == nil && p.partitionKey == "" && !p.fromExport:
		return usagef("%q is a super stream; pass --partition-key", p.key)
	}
	return err
}

// A sendResult is the receipt of a sent message, or the reason that it was not sent.
type sendResult struct {
	line    int
	receipt *publisher.Receipt
	err     error
}

func (p *publishRun) run(ctx context.Context, conn *broker.Conn) error {
	if err := p.open(ctx, conn); err != nil {
		return err
	}
	sending, stop := context.WithCancel(ctx)
	defer stop()
	waiting, stopWaiting := withGrace(sending, confirmGrace)
	defer stopWaiting()
	results := make(chan sendResult, maxInFlight)
	go p.sendAll(sending, results)

	describe := func() string { return "published " + display.Plural(int(p.confirmed.Load()), "message") }
	stopProgress := func() {}
	if !p.stdinIsTerminal || p.file != "" {
		stopProgress = p.errOut.progress(describe)
	}
	var failed sendResult
	var later, unknown, lastLine int // after the first failure
	for f := range results {
		if f.err == nil {
			_, f.err = withTimeout(waiting, p.timeout, func(ctx context.Context) (any, error) { return nil, f.receipt.Wait(ctx) })
		}
		switch {
		case f.err == nil:
			if p.confirmed.Add(1); failed.err != nil {
				later, lastLine = later+1, f.line
			}
		case failed.err == nil:
			failed = f
			stop()
		case f.receipt != nil && errors.Is(f.err, publisher.ErrUnconfirmed):
			unknown++
		}
	}
	stopProgress()

	if p.json {
		_ = p.out.json(publishResult{int(p.confirmed.Load()), failed.err == nil, failed.line})
	} else {
		_ = p.out.linef("%s", describe())
	}
	if err := p.out.Flush(); failed.err == nil {
		return err
	}
	sent := display.Plural(int(p.confirmed.Load())-later, "message") + " before it published"
	if later > 0 {
		sent += fmt.Sprintf(", and %d after it, up to line %d", later, lastLine)
	}
	if unknown > 0 {
		sent += fmt.Sprintf("; %d after it may or may not have arrived", unknown)
	}
	return fmt.Errorf("line %d: %w (%s)", failed.line, failed.err, sent)
}

// sendAll sends the items in order, and stops at the first failure.
func (p *publishRun) sendAll(ctx context.Context, results chan<- sendResult) {
	defer close(results)
	if bad := p.checkFile(ctx); bad.err != nil {
		results <- sendResult{line: bad.line, err: bad.err}
		return
	}
	items, wait := inBackground(ctx, p.splitter(p.stdin, int(p.maxBytes))), p.perSecond.limiter()
	for f := (sendResult{}); f.err == nil; results <- f {
		select {
		case <-ctx.Done():
			f = sendResult{line: f.line + 1, err: ctx.Err()}
		case it, ok := <-items:
			if !ok {
				return
			}
			first := f.line == 0
			if f = (sendResult{line: it.line, err: cmp.Or(it.err, wait(ctx))}); f.err == nil {
				f.receipt, f.err = p.send(ctx, it.text)
			}
			if first && f.err == nil {
				p.warnOfPrettyJSON(it.text)
			}
		}
	}
}

func (p *publishRun) send(ctx context.Context, text []byte) (*publisher.Receipt, error) {
	l, err := p.letter(text)
	if err != nil {
		return nil, err
	}
	if p.byKey {
		return p.sender.Send(ctx, cmp.Or(p.partitionKey, l.RoutingKey), l.Message)
	}
	if conn := p.unsure; conn != nil {
		p.unsure = nil
		return p.sendFirst(ctx, conn, l.Message)
	}
	return p.sender.Send(ctx, p.key, l.Message)
}
