package streamfront

import "github.com/ackq/ackq/internal/wire"

// A publisher appends to one stream.
type publisher struct {
	name string // empty for no deduplication
	log  *log
}

func (c *Conn) declarePublisher(r request) {
	id, name := r.Octet(), r.text()
	l, result := c.front.find(r.text())
	if result == codeOK {
		c.publishers[id] = publisher{name, l}
	}
	c.send(r.response(result))
}

func (c *Conn) publish(cmd command) {
	id, count := cmd.Octet(), cmd.Long()
	p, declared := c.publishers[id]
	var repeats, stored []uint64
	refused := begin(keyPublishError).Octet(id).Long(count)
	for range count {
		var e entry
		sequence := cmd.LongLong()
		if cmd.version == 2 {
			e.filterValue = cmd.text()
		}
		switch e.data = cmd.LongString(); {
		case !declared:
			refused = refused.LongLong(sequence).Short(uint16(codeNoPublisher))
		case p.store(sequence, e):
			stored = append(stored, sequence)
		default:
			repeats = append(repeats, sequence)
		}
	}
	if !declared {
		c.send(refused)
		return
	}
	// RabbitMQ confirms repeats apart from the others, before them or after.
	first, second := repeats, stored
	if c.front.random.IntN(2) == 0 {
		first, second = second, first
	}
	for _, sequences := range [][]uint64{first, second} {
		if len(sequences) > 0 {
			c.send(confirm(id, sequences))
		}
	}
	c.front.deliverSoon()
}

// store reports false for a repeat.
func (p publisher) store(sequence uint64, e entry) bool {
	l := p.log
	if highest, known := l.sequences[p.name]; known && p.name != "" && sequence <= highest {
		return false
	}
	offset, _ := l.front.broker.Append(l.stream, toMessage(l.stream, e))
	l.sequences[p.name], l.published[offset] = sequence, e
	return true
}

func confirm(publisher uint8, sequences []uint64) wire.Buffer {
	b := begin(keyConfirm).Octet(publisher).Long(uint32(len(sequences)))
	for _, sequence := range sequences {
		b = b.LongLong(sequence)
	}
	return b
}
