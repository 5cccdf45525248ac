package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/proxy"
	"github.com/ackq/ackq/internal/streamproto"
)

const nodeCount = 3

// A cluster is the nodes, and the proxies that all of the workload goes through.
type cluster struct {
	*rig.Cluster
	nodes []*node
}

// A node advertises its TLS proxy to clients that use TLS, and to the others an address that never answers.
type node struct {
	*rig.Node
	amqp, plain, secure *proxy.Proxy
	silent              net.Listener
}

func startCluster() (_ *cluster, err error) {
	c := new(cluster)
	var advertised []rig.Advertised
	for range nodeCount {
		n := new(node)
		var errs [4]error
		n.amqp, errs[0] = proxy.New("")
		n.plain, errs[1] = proxy.New("")
		n.secure, errs[2] = proxy.New("")
		n.silent, errs[3] = net.Listen("tcp", "127.0.0.1:0")
		if err := errors.Join(errs[:]...); err != nil {
			return nil, err
		}
		c.nodes = append(c.nodes, n)
		advertised = append(advertised, rig.Advertised{Plain: netip.MustParseAddrPort(n.silent.Addr().String()), TLS: netip.MustParseAddrPort(n.secure.Addr())})
	}
	// By default the nodes take a minute to notice that one is isolated, and 7 seconds for each try to reach one that is gone.
	if c.Cluster, err = rig.StartStreamCluster(advertised, "-kernel", "net_ticktime", "12", "-kernel", "net_setuptime", "2"); err != nil {
		return nil, err
	}
	for i, n := range c.nodes {
		n.Node = c.Nodes[i]
		n.amqp.SetTarget(n.Addr())
		n.plain.SetTarget(n.StreamAddr())
		n.secure.SetTarget(n.StreamTLSAddr())
	}
	return c, nil
}

func (c *cluster) stop() error {
	for _, n := range c.nodes {
		n.amqp.Close()
		n.plain.Close()
		n.secure.Close()
		_ = n.silent.Close()
	}
	return c.Stop()
}

// members are the nodes that run a stream.
type members struct {
	leader   *node
	replicas []*node // without the leader, in the order of the nodes
}

// membersOf asks one node, with no proxy in between. It fails if the stream has no leader.
func (c *cluster) membersOf(ctx context.Context, asked *node, stream string) (m members, err error) {
	urls, err := streamproto.ParseNodes([]string{"rabbitmq-stream://" + asked.StreamAddr()}, nil, nil)
	if err != nil {
		return m, err
	}
	conn, err := streamproto.Dial(ctx, urls[0], streamproto.Options{Name: "streamfaults", Timeout: 5 * time.Second, Lifetime: ctx})
	if err != nil {
		return m, err
	}
	defer conn.Close()
	found, err := conn.Members(stream)
	for _, n := range c.nodes {
		if address := n.silent.Addr().String(); address == found.Leader {
			m.leader = n
		} else if slices.Contains(found.Replicas, address) {
			m.replicas = append(m.replicas, n)
		}
	}
	if err == nil && m.leader == nil {
		err = errors.New("there is no leader")
	}
	return m, err
}

// checkWhole fails unless every node sees every stream with all of its members.
func (c *cluster) checkWhole(ctx context.Context) error {
	for _, n := range c.nodes {
		for _, stream := range allStreams() {
			m, err := c.membersOf(ctx, n, stream)
			if err == nil && 1+len(m.replicas) != sizeOf(stream) {
				err = fmt.Errorf("%d members run", 1+len(m.replicas))
			}
			if err != nil {
				return fmt.Errorf("the cluster is not whole: %s, asked about %s: %w", n.Name, stream, err)
			}
		}
	}
	return nil
}

// readersOn counts the subscriptions to a stream on each node.
func (c *cluster) readersOn(stream string) (map[string]int, error) {
	out, err := c.nodes[0].Ctl("eval", `[N || N <- rabbit_nodes:list_running(), Row <- rpc:call(N, ets, tab2list, [rabbit_stream_consumer_created]),
		{{resource, _, _, <<"`+stream+`">>}, _, _} <- [element(1, Row)]].`)
	counts := map[string]int{}
	for _, name := range regexp.MustCompile(`rabbit@\w+`).FindAllString(out, -1) {
		counts[name]++
	}
	return counts, err
}
