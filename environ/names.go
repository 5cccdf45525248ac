package environ

import (
	"fmt"
	"slices"
	"strings"
)

const (
	prefix      = "ACKQ_"
	queuePrefix = "ACKQ_QUEUE_"

	varURL        = "ACKQ_URL"
	varWorkers    = "ACKQ_WORKERS"
	varDrain      = "ACKQ_DRAIN"
	varListen     = "ACKQ_LISTEN"
	varRemote     = "ACKQ_REMOTE_CONTROL"
	varCA         = "ACKQ_TLS_CA"
	varCert       = "ACKQ_TLS_CERT"
	varKey        = "ACKQ_TLS_KEY"
	varServerName = "ACKQ_TLS_SERVER_NAME"
)

func processVariables() []string {
	return []string{varURL, varWorkers, varDrain, varListen, varRemote, varCA, varCert, varKey, varServerName}
}

// A setting is the end of a queue's variable. None ends with another, so a variable
// has only one reading, whatever the queue is called.
type setting string

const (
	workers        setting = "WORKERS"
	window         setting = "PREFETCH"
	mode           setting = "MODE"
	attempts       setting = "ATTEMPTS"
	paused         setting = "PAUSED"
	handlerTimeout setting = "HANDLER_TIMEOUT"
	weight         setting = "WEIGHT"
	partitions     setting = "PARTITIONS"
)

// settings are in the order in which they are applied. The mode is first, since it decides which others are valid.
func settings() []setting {
	return []setting{mode, workers, window, attempts, paused, handlerTimeout, weight, partitions}
}

// of returns the variable for a queue's normalized name.
func (s setting) of(queue string) string { return queuePrefix + queue + "_" + string(s) }

// normalize returns name as a part of a variable that every shell can set.
func normalize(name string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case 'a' <= r && r <= 'z':
			return r - 'a' + 'A'
		case 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
			return r
		}
		return '_'
	}, name)
}

func splitQueueVariable(name string) (queue string, what setting, ok bool) {
	if rest, ok := strings.CutPrefix(name, queuePrefix); ok && name == normalize(name) {
		for _, what := range settings() {
			if queue, ok := strings.CutSuffix(rest, "_"+string(what)); ok && queue != "" {
				return queue, what, true
			}
		}
	}
	return "", "", false
}

// CheckNames takes the names of all the queues and streams that the process reads, and of the partitioned
// queues that it publishes to. Its error has one line for each ACKQ_QUEUE_ variable that matches none of them,
// or that matches two different ones, as ORDERS_EU does for orders.eu and orders-eu.
func (s *Settings) CheckNames(names ...string) error {
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "" })
	var errs []error
	for _, o := range s.overrides {
		matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return normalize(name) != o.queue })
		if len(matches) == 0 {
			errs = append(errs, fmt.Errorf("%s matches no queue or stream of this process; %s", o.variable(), suggestQueue(o, names)))
		} else if len(matches) > 1 {
			errs = append(errs, fmt.Errorf("%s matches each of %q; unset it and set the value in the code, or rename a queue", o.variable(), matches))
		}
	}
	return join(errs)
}
