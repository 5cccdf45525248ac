package streamfront

import (
	"slices"
	"sort"
	"strings"
)

// Where a subscription starts, as the protocol numbers it.
const (
	startFirst = iota + 1
	startLast
	startNext
	startOffset
	startTime
)

// A subscription sends the chunks of one stream.
type subscription struct {
	id        uint8
	log       *log
	next      int             // the index of a chunk
	credit    int             // in chunks
	sendLimit int             // with this much credit or less it does not start to send
	picked    map[string]bool // by filter value; nil with no filter
}

func (c *Conn) subscribe(r request) {
	s := &subscription{id: r.Octet()}
	stream, kind, at := r.text(), r.Short(), int64(0)
	if kind == startOffset || kind == startTime {
		at = int64(r.LongLong())
	}
	s.credit = int(r.Short())
	s.sendLimit, s.picked = s.credit/2, pickedValues(r.properties())
	var result code
	if s.log, result = c.front.find(stream); c.indexOf(s.id) >= 0 {
		result = codeSubscriptionExists
	}
	if c.send(r.response(result)); result == codeOK {
		s.next = seek(s.log.read(), kind, at)
		c.subscriptions = append(c.subscriptions, s)
		c.deliver(s)
	}
}

func pickedValues(properties map[string]string) (picked map[string]bool) {
	for name, value := range properties {
		if strings.HasPrefix(name, "filter.") {
			if picked == nil {
				picked = map[string]bool{"": properties["match-unfiltered"] == "true"}
			}
			picked[value] = true
		}
	}
	return picked
}

// seek returns the index of the first chunk to send. A start beyond the end means the next one that is written.
func seek(chunks []chunk, kind uint16, at int64) int {
	switch kind {
	case startFirst:
		return 0
	case startLast:
		return max(len(chunks)-1, 0)
	case startOffset:
		return sort.Search(len(chunks), func(i int) bool { return chunks[i].next > at })
	case startTime:
		return sort.Search(len(chunks), func(i int) bool { return chunks[i].time.UnixMilli() >= at })
	}
	return len(chunks)
}

func (c *Conn) indexOf(id uint8) int {
	return slices.IndexFunc(c.subscriptions, func(s *subscription) bool { return s.id == id })
}

func (c *Conn) credit(cmd command) {
	id, n := cmd.Octet(), cmd.Short()
	i := c.indexOf(id)
	if i < 0 {
		c.send(begin(keyCredit + response).Short(uint16(codeNoSubscription)).Octet(id))
		return
	}
	c.subscriptions[i].credit += int(n)
	c.deliver(c.subscriptions[i])
}

func (c *Conn) unsubscribe(r request) {
	result := codeNoSubscription
	if i := c.indexOf(r.Octet()); i >= 0 {
		c.subscriptions, result = slices.Delete(c.subscriptions, i, i+1), codeOK
	}
	c.send(r.response(result))
}

func (c *Conn) deliverAll() {
	for _, s := range c.subscriptions {
		c.deliver(s)
	}
}

// deliver sends what there is, up to the credit. A chunk that the filter leaves out costs none.
func (c *Conn) deliver(s *subscription) {
	if s.credit <= s.sendLimit {
		return
	}
	for chunks := s.log.read(); s.credit > 0 && s.next < len(chunks); s.next++ {
		next := &chunks[s.next]
		if s.picked == nil || slices.ContainsFunc(next.filterValues, func(value string) bool { return s.picked[value] }) {
			c.send(next.delivery(s.id))
			s.credit--
		}
	}
}
