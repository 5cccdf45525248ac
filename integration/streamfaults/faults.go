package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/ackq/ackq/internal/proxy"
)

const (
	electionLimit = 40 * time.Second // an isolation ends then, even if the broker has elected no leader
	rejoinTime    = 10 * time.Second // lets the nodes connect again before the next fault
)

// A fault disturbs the cluster, and undoes that.
type fault struct {
	kind  string
	apply func(*trial, context.Context) error
}

var faults = []fault{
	{"kill-leader", (*trial).killLeader},
	{"move-leader", (*trial).moveLeader},
	{"cut", (*trial).cut},
	{"delete-replica", (*trial).deleteReplica},
	{"stall", (*trial).stall},
	{"kill-replica", (*trial).killReplica},
	{"shutdown", (*trial).shutDown},
	{"isolate", (*trial).isolate},
}

// planFaults takes the kinds in turn, so that each has its share, and shuffles the result.
func planFaults(random *rand.Rand) (plan []fault, err error) {
	// After some isolations RabbitMQ 4.2 elects no leader, and a replica stays down when the node is back.
	kinds := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.kind == "isolate" })
	if *only != "" {
		kinds = nil
		for kind := range strings.SplitSeq(*only, ",") {
			i := slices.IndexFunc(faults, func(f fault) bool { return f.kind == kind })
			if i < 0 {
				return nil, fmt.Errorf("-only: there is no fault %q", kind)
			}
			kinds = append(kinds, faults[i])
		}
	}
	for i := range *faultCount {
		plan = append(plan, kinds[i%len(kinds)])
	}
	random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	return plan, nil
}

// A trial is a workload on a cluster.
type trial struct {
	*cluster
	work   *workload
	random *rand.Rand
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// settle waits until all is as before a fault. Streams do not sync to disk, so two faults must not overlap.
func (t *trial) settle(ctx context.Context) error {
	if err := await(ctx, func() error { return t.checkWhole(ctx) }); err != nil {
		return err
	}
	return t.work.awaitProgress(ctx, nil)
}

// target picks one of streams, and waits until it has all of its members.
func (t *trial) target(ctx context.Context, streams []string) (stream string, m members, err error) {
	stream = pick(t.random, streams)
	err = await(ctx, func() (err error) {
		if m, err = t.membersOf(ctx, t.nodes[0], stream); err == nil && 1+len(m.replicas) < sizeOf(stream) {
			err = fmt.Errorf("%s lacks a replica", stream)
		}
		return err
	})
	return stream, m, err
}

func leader(_ *rand.Rand, m members) *node       { return m.leader }
func replica(random *rand.Rand, m members) *node { return pick(random, m.replicas) }

func (t *trial) killLeader(ctx context.Context) error {
	return t.takeDown(ctx, leader, (*node).Kill, (*node).Start)
}

func (t *trial) killReplica(ctx context.Context) error {
	return t.takeDown(ctx, replica, (*node).Kill, (*node).Start)
}

func (t *trial) shutDown(ctx context.Context) error {
	return t.takeDown(ctx, leader, (*node).Shutdown, (*node).Start)
}

// isolate lasts until the other nodes have a new leader, and a while longer. It does not wait for work to
// resume, since the isolated node can go on answering its readers as if nothing new had been written.
func (t *trial) isolate(ctx context.Context) error {
	stream, before, err := t.target(ctx, partitionsOf(superStream))
	if err != nil {
		return err
	}
	log.Printf("  %s, the leader of %s", before.leader.Name, stream)
	if err := before.leader.Isolate(); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, electionLimit)
	defer cancel()
	err = await(limited, func() error {
		after, err := t.membersOf(limited, before.replicas[0], stream)
		if err == nil && after.leader == before.leader {
			err = fmt.Errorf("%s has no new leader", stream)
		}
		return err
	})
	log.Printf("  the others have a new leader: %v", err == nil)
	time.Sleep(5 * time.Second)
	err = before.leader.Rejoin()
	time.Sleep(rejoinTime)
	return err
}

// takeDown keeps a node down until work has resumed without it.
func (t *trial) takeDown(ctx context.Context, choose func(*rand.Rand, members) *node, down, up func(*node) error) error {
	stream, m, err := t.target(ctx, partitionsOf(superStream))
	if err != nil {
		return err
	}
	n := choose(t.random, m)
	log.Printf("  %s; the leader of %s is on %s", n.Name, stream, m.leader.Name)
	if err := down(n); err != nil {
		return err
	}
	if err := t.work.awaitProgress(ctx, n); err != nil {
		t.work.violations.add("not resumed", "without %s: %v", n.Name, err)
	}
	log.Print("  starting it again")
	return up(n)
}

// moveLeader restarts a stream. The broker follows the preference only if that replica is not behind, so it can take several tries.
func (t *trial) moveLeader(ctx context.Context) error {
	stream, before, err := t.target(ctx, allStreams())
	if err != nil {
		return err
	}
	preferred := replica(t.random, before)
	return await(ctx, func() error {
		if _, err := preferred.Streams("restart_stream", stream, "--preferred-leader-node", preferred.Name); err != nil {
			return err
		}
		_, after, err := t.target(ctx, []string{stream})
		if err != nil {
			return err
		}
		if log.Printf("  %s: from %s to %s", stream, before.leader.Name, after.leader.Name); after.leader == before.leader {
			return fmt.Errorf("the leader of %s has not moved", stream)
		}
		return nil
	})
}

// deleteReplica deletes the member of a partition that has the most readers, and adds it again once they have moved.
func (t *trial) deleteReplica(ctx context.Context) error {
	stream := pick(t.random, partitionsOf(superStream))
	readers, err := t.readersOn(stream)
	if err != nil {
		return err
	}
	n := slices.MaxFunc(t.nodes, func(a, b *node) int { return readers[a.Name] - readers[b.Name] })
	if log.Printf("  %s on %s, which has %d readers", stream, n.Name, readers[n.Name]); readers[n.Name] == 0 {
		return fmt.Errorf("no node has a reader of %s", stream)
	}
	if _, err := n.Streams("delete_replica", stream, n.Name); err != nil {
		return err
	}
	if err := t.work.awaitProgress(ctx, nil); err != nil {
		return fmt.Errorf("without the replica: %w", err)
	}
	return await(ctx, func() error { // it is refused while another replica is behind
		_, err := n.Streams("add_replica", stream, n.Name)
		return err
	})
}

var heldBack = map[proxy.Direction]string{proxy.ToClient: "what the broker sends", proxy.ToBroker: "what clients send", proxy.Both: "both directions"}

// cut resets every client's links. It first holds back one direction, so that confirms or messages are lost.
func (t *trial) cut(context.Context) error {
	direction := pick(t.random, []proxy.Direction{proxy.ToClient, proxy.ToClient, proxy.ToBroker})
	log.Printf("  after holding back %s", heldBack[direction])
	var all []*proxy.Proxy
	for _, n := range t.nodes {
		all = append(all, n.amqp, n.plain, n.secure)
	}
	for _, p := range all {
		p.Stall(direction)
	}
	time.Sleep(3 * sendInterval)
	for _, p := range all {
		p.Cut()
	}
	return nil
}

// stall holds back the stream links to a leader's node until the clients have replaced them. What they had sent then arrives late.
func (t *trial) stall(ctx context.Context) error {
	_, m, err := t.target(ctx, allStreams())
	if err != nil {
		return err
	}
	direction := pick(t.random, []proxy.Direction{proxy.ToClient, proxy.ToBroker, proxy.Both})
	log.Printf("  %s, holding back %s", m.leader.Name, heldBack[direction])
	for _, p := range []*proxy.Proxy{m.leader.plain, m.leader.secure} {
		p.Stall(direction)
		defer p.Resume()
	}
	time.Sleep(time.Second)
	return t.work.awaitProgress(ctx, nil)
}
