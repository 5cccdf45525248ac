package check

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ackq/ackq/internal/httpapi"
)

// A vhost holds what was read from one virtual host.
type vhost struct {
	name      string
	version   version
	policies  []*policy // operator policies too
	queues    map[string]*queueInfo
	exchanges map[string]*exchangeInfo
	patterns  patterns
}

type queueInfo struct {
	Name, Type string
	Durable    bool
	Arguments  table

	// Version 3 reports only Policy.
	Policy         string
	OperatorPolicy string `json:"operator_policy"`
	Effective      table  `json:"effective_policy_definition"`
}

type exchangeInfo struct {
	Name, Type string
	Arguments  table
}

type binding struct {
	Source, Destination string
	DestinationType     string `json:"destination_type"`
	Key                 string `json:"routing_key"`
}

// readVhost reads the data that every check needs.
func readVhost(ctx context.Context, c *httpapi.Client) (*vhost, error) {
	release, err := c.FindAPI(ctx)
	if err != nil {
		return nil, err
	}
	v := &vhost{name: c.Vhost, version: parseVersion(release), queues: map[string]*queueInfo{}, exchanges: map[string]*exchangeInfo{}}
	var (
		ordinary, operator []policy
		queues             []queueInfo
		exchanges          []exchangeInfo
	)
	// Statistics are seconds old, and so is the queue's policy in them.
	const live = "disable_stats=true&columns=name,type,durable,arguments,policy,operator_policy,effective_policy_definition"
	for _, part := range []struct {
		into        any
		path, query string
	}{{&ordinary, "policies", ""}, {&operator, "operator-policies", ""}, {&queues, "queues", live}, {&exchanges, "exchanges", live}} {
		if err := c.Get(ctx, part.into, part.query, part.path, v.name); err != nil {
			return nil, c.ExplainVhostError(part.path, httpapi.NotFound(err) && part.path == "policies", err)
		}
	}
	for i := range ordinary {
		v.policies = append(v.policies, &ordinary[i])
	}
	for i := range operator {
		operator[i].operator = true
		v.policies = append(v.policies, &operator[i])
	}
	for i := range queues {
		v.queues[queues[i].Name] = &queues[i]
	}
	for i := range exchanges {
		v.exchanges[exchanges[i].Name] = &exchanges[i]
	}
	return v, nil
}

// bindingsFrom returns the bindings that lead from an exchange.
func (v *vhost) bindingsFrom(ctx context.Context, c *httpapi.Client, exchange string) (bindings []binding, err error) {
	if exchange == "" || v.exchanges[exchange] == nil {
		return nil, nil
	}
	if err := c.Get(ctx, &bindings, "", "exchanges", v.name, exchange, "bindings", "source"); err != nil {
		return nil, fmt.Errorf("read the bindings of exchange %q: %w", exchange, err)
	}
	return bindings, nil
}

// A table is arguments, or a policy's definition.
type table map[string]any

// UnmarshalJSON keeps large numbers exact, and takes the [] that the broker may send for an empty table.
func (t *table) UnmarshalJSON(data []byte) error {
	if string(data) == "[]" {
		*t = table{}
		return nil
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	return d.Decode((*map[string]any)(t))
}

func number(value any) (int64, bool) {
	n, err := strconv.ParseInt(fmt.Sprint(value), 10, 64)
	return n, err == nil || errors.Is(err, strconv.ErrRange) // out of range, n is the nearest int64
}

// A version is RabbitMQ's. One that is not a number, as of a development build, counts as the newest.
type version struct {
	text  string
	parts []int
}

func parseVersion(text string) version {
	parts := make([]int, 3)
	if n, _ := fmt.Sscanf(strings.TrimLeft(text, "abcdefghijklmnopqrstuvwxyz+-"), "%d.%d.%d", &parts[0], &parts[1], &parts[2]); n < 2 || parts[0] == 0 {
		parts = []int{99, 0, 0}
	}
	return version{text, parts}
}

func (v version) atLeast(parts ...int) bool { return slices.Compare(v.parts, parts) >= 0 }

func (v version) is(parts ...int) bool { return slices.Equal(v.parts, parts) }
