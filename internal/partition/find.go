package partition

import (
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/link"
	"github.com/ackq/ackq/internal/topology"
)

// CountUnlessPlain is Count, but 0 if a plain queue has the name, or if the user may
// not look. For a plain queue that exists it puts no line in the broker's log.
func CountUnlessPlain(s *link.Session, name string) (int, error) {
	if !topology.QueueMissing(s, name) {
		return 0, nil
	}
	n, err := Count(s, name)
	if topology.AccessRefused(err) {
		return 0, nil
	}
	return n, err
}

// Split takes a name of the form that partitions have apart. A plain queue can have such a name too.
func Split(queue string) (name string, number int, ok bool) {
	name = queue[:max(strings.LastIndexByte(queue, '-'), 0)]
	number, ok = Layout{Name: name}.Number(queue)
	return name, number, ok && name != ""
}

// IsRoutingKey reports whether key is bound to partition i, under some count.
func IsRoutingKey(key string, i int) bool {
	number, count, hasCount := strings.Cut(key, "/")
	n, err := strconv.Atoi(count)
	return number == strconv.Itoa(i) && (!hasCount || err == nil && n > i)
}
