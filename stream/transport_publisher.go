package stream

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/pipe"
	"github.com/ackq/ackq/internal/transport"
	"github.com/ackq/ackq/publisher"
)

// transportMaxInFlight is the default of PublisherConfig.MaxInFlight with a Transport.
const transportMaxInFlight = 32768

// A transportPublisher is a publisher.Publisher for a Transport. It takes the same routing keys.
type transportPublisher struct {
	*pipe.Pipe
	exchange string
	writers  map[string]transport.Writer // by routing key
	frameMax int
	hook     header.SendHook
}

func newTransportPublisher(l *layout, t transport.Transport, s *link.Session, cfg *PublisherConfig) *transportPublisher {
	p := &transportPublisher{
		Pipe: pipe.New(l.conn, cmp.Or(cfg.MaxInFlight, transportMaxInFlight)), exchange: l.exchange(),
		writers: map[string]transport.Writer{}, frameMax: s.FrameMax(), hook: l.conn.Hooks().Send,
	}
	ownName := "ackq-" + uuid.NewString()
	for i, name := range l.streams {
		route, to := name, transport.WriterConfig{Stream: name, Pipe: p.Pipe, Log: l.log, OwnName: ownName, Producer: cfg.Producer}
		if l.partitions > 0 {
			if route = strconv.Itoa(i); l.named {
				route = strings.TrimPrefix(name, keyedName(l.name, ""))
			}
			to.Exchange, to.RoutingKey = p.exchange, route
		}
		p.writers[route] = t.NewWriter(s, to)
	}
	p.CarrierErr = p.writersErr
	stop := context.AfterFunc(t.Context(), func() { p.AbortWith(context.Cause(t.Context())) })
	context.AfterFunc(p.Context(), func() { stop() })
	return p
}

func (p *transportPublisher) writersErr() (err error) {
	for _, w := range p.writers {
		err = cmp.Or(err, w.Err())
	}
	return err
}

func (p *transportPublisher) Publish(ctx context.Context, route string, m envelope.Message) error {
	it := new(pipe.Item)
	done, err := p.prepare(ctx, it, route, &m, 0)
	if err == nil {
		err = p.Pipe.Publish(ctx, it)
	}
	if done != nil {
		done(err)
	}
	return err
}

func (p *transportPublisher) Send(ctx context.Context, route string, m envelope.Message) (*publisher.Receipt, error) {
	return p.sendNumbered(ctx, route, &m, 0)
}

func (p *transportPublisher) sendNumbered(ctx context.Context, route string, m *envelope.Message, sequence int64) (*publisher.Receipt, error) {
	r, it := p.NewReceipt()
	done, err := p.prepare(ctx, it, route, m, sequence)
	r, err = r.Send(ctx, done, err)
	return (*publisher.Receipt)(r), err
}

// quickRandom reads the runtime's ChaCha8, which the system has seeded. That is several times faster than crypto/rand.
type quickRandom struct{}

func (quickRandom) Read(p []byte) (int, error) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], rand.Uint64())
	return copy(p, word[:]), nil
}

// prepare fills it from m. It returns the hook's callback for the outcome, or nil.
func (p *transportPublisher) prepare(ctx context.Context, it *pipe.Item, route string, m *envelope.Message, sequence int64) (done func(error), err error) {
	if m.ID == "" {
		m.ID = uuid.Must(uuid.NewV7FromReader(quickRandom{})).String()
	}
	done = header.Observe(ctx, p.hook, m, p.exchange, route, false)
	if err = header.Publishing(&it.Message, m, p.frameMax); err == nil {
		err = p.writers[route].Prepare(it, sequence)
	}
	if err != nil {
		return done, fmt.Errorf("%w: %w", publisher.ErrInvalid, err)
	}
	return done, nil
}
