package integration_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ackq/ackq/envelope"
	"github.com/ackq/ackq/integration/internal/rig"
	"github.com/ackq/ackq/internal/header"
	"github.com/ackq/ackq/publisher"
)

// produce publishes short jobs to all queues. stop returns the IDs, which are all confirmed.
func (d *deployment) produce() (stop func() []string) {
	p, err := publisher.New(d.ctx, d.conn, publisher.Config{})
	d.must(err)
	running, cancel := context.WithCancel(d.ctx)
	d.t.Cleanup(cancel)
	var ids []string
	result := make(chan error, 1)
	go func() {
		var err error
		for i := 0; err == nil && running.Err() == nil; i++ {
			m := envelope.Message{ID: strconv.Itoa(i), CorrelationID: fmt.Sprint("k", i%10)}
			_, err = p.Send(d.ctx, d.spec.Queues[i%len(d.spec.Queues)], m)
			ids = append(ids, m.ID)
			time.Sleep(4 * time.Millisecond)
		}
		result <- err
	}()
	return func() []string {
		cancel()
		d.must(rig.Receive(d.t, "the producer to stop", result))
		d.must(p.Flush(d.ctx))
		d.must(p.Close(d.ctx))
		return ids
	}
}

// awaitRunning waits until each job has started in a replica that is alive. It returns the fewest starts that any has had.
func (d *deployment) awaitRunning(jobs []string, alive []*replica) (fewest int) {
	d.t.Helper()
	rig.Eventually(d.t, "all the long jobs are running", func() bool {
		starts := d.replicasThat("start")
		fewest = len(starts[jobs[0]])
		for _, id := range jobs {
			if !slices.ContainsFunc(alive, func(r *replica) bool { return slices.Contains(starts[id], r.name) }) {
				return false
			}
			fewest = min(fewest, len(starts[id]))
		}
		return true
	})
	return fewest
}

// terminate allows a replica to fail only because its drain has run out of time.
func (r *replica) terminate() {
	r.d.t.Helper()
	r.signal(syscall.SIGTERM)
	if code := r.exitCode(); code != 0 && !slices.Contains(r.d.replicasThat("out of time")[""], r.name) {
		r.d.t.Errorf("%s has ended with code %d", r.name, code)
	}
}

// checkRecords returns how many messages wait in a queue's suspects queue. None may have a crash
// on its record, or be marked as running, which the next replica would count as one. No replica may be alive.
func (d *deployment) checkRecords(queue string) (n int) {
	d.t.Helper()
	ch := mq.Channel(d.t)
	for ; ; n++ {
		m, ok, err := ch.Get(queue+".suspects", false)
		if d.must(err); !ok {
			break
		}
		if r := header.ReadCrashes(&m); r.CopyID == "" || header.HasCrashes(&m) {
			d.t.Errorf("%s has the record %+v", m.MessageId, r)
		}
	}
	d.must(ch.Close())
	d.holds(queue+".suspects", n)
	return n
}

// A rolling restart under load, with jobs longer than Drain, loses nothing, spends no attempts and makes no crash suspects.
func TestServiceRollingRestartWithJobsLongerThanDrain(t *testing.T) {
	t.Parallel()
	const starts, leastRestarts = 6, 6 // a long job is watched from its fifth start on
	d := newDeployment(t, 3, 100*time.Millisecond)
	var long []string
	for i, queue := range d.spec.Queues {
		for _, kind := range []string{jobHeeds, jobDeaf, jobRequeues} {
			long = append(long, fmt.Sprint(kind, "-", i))
			d.send(queue, kind, long[len(long)-1])
		}
	}
	stopProducer := d.produce()
	alive := []*replica{d.start().awaitReadiness(http.StatusOK), d.start().awaitReadiness(http.StatusOK)}
	restarts := 0
	for ; d.awaitRunning(long, alive) < starts || restarts < leastRestarts; restarts++ {
		// Only at first does the new one start before the old one stops. It would
		// find a watched job at its next check, which is 10 s later.
		if restarts < 3 {
			alive = append(alive, d.start().awaitReadiness(http.StatusOK))
			alive[0].terminate()
		} else {
			alive[0].terminate()
			alive = append(alive, d.start().awaitReadiness(http.StatusOK))
		}
		alive = alive[1:]
	}

	// The records can be read only while no replica holds them.
	for _, r := range alive {
		r.terminate()
	}
	for _, queue := range d.spec.Queues {
		// A watched job leaves the suspects queue by a Requeue, or when a standby sends it back.
		if watched := d.checkRecords(queue); watched < 2 && queue != d.spec.Keyed {
			t.Errorf("only %d long jobs of %s were watched", watched, queue)
		}
	}
	interrupted := 0
	for id, by := range d.replicasThat("start") {
		if slices.Contains(long, id) {
			interrupted += len(by)
		}
	}

	d.finishJobs()
	last := d.start().awaitReadiness(http.StatusOK)
	sent := append(stopProducer(), long...)
	d.awaitEvent("acked", sent...)
	rig.Eventually(t, "no repeat is left in a queue", func() bool {
		return !slices.ContainsFunc(d.spec.Queues, func(queue string) bool { return mq.Ready(t, queue) > 0 })
	})
	last.terminate()
	t.Logf("%d messages, %d restarts, %d interrupted runs of long jobs, %d duplicates", len(sent), restarts, interrupted, len(d.events("acked"))-len(sent))

	d.checkNoAttemptSpent()
	for _, r := range d.replicas {
		if strings.Contains(r.log(), "run alone") {
			t.Errorf("%s has taken a healthy message for a crash suspect", r.name)
		}
	}
	for _, queue := range d.spec.Queues {
		d.checkLeft(queue, 0, 0)
		for _, delay := range rig.DelayQueues(queue) {
			if mq.Exists(t, delay) && mq.Ready(t, delay) > 0 {
				t.Errorf("%s holds a retry", delay)
			}
		}
	}
}

func TestServiceCrashesOfOneQueueParkNoJobOfAnother(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, 2, 0)
	other := d.spec.Queues[1]
	d.send(d.queue, jobDeadly, "deadly")
	d.send(other, jobSlow, "healthy")
	settled := func() bool {
		return mq.Ready(t, d.dlq) > 0 && (d.replicasThat("acked")["healthy"] != nil || mq.Ready(t, other+".dlq") > 0)
	}
	r := d.start()
	for !settled() {
		rig.Eventually(t, "the process dies, or both messages are settled", func() bool { return r.hasEnded() || settled() })
		if r.hasEnded() {
			if r.exitsWith(deadlyExit); len(d.replicas) > 15 {
				t.Fatal("it goes on crashing")
			}
			r = d.start()
		}
	}
	r.signal(syscall.SIGTERM)
	r.exitsWith(0)
	t.Logf("%d crashes; the healthy job started %d times", len(d.replicas)-1, len(d.replicasThat("start")["healthy"]))
	if mq.Ready(t, other+".dlq") > 0 {
		t.Fatal("the healthy job is parked")
	}
	d.checkLeft(d.queue, 0, 1)
	d.checkLeft(other, 0, 0)
}
