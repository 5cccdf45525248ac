package stream_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ackq/ackq/health"
	"github.com/ackq/ackq/stream"
)

func TestMembersShareThePartitionsEvenly(t *testing.T) {
	onFleet(t, 5, func(t *testing.T, f *fleet) {
		f.cfg.Workers = 4
		f.publishToAll(400)
		var members []*member
		for range 7 {
			members = append(members, f.run(f.ackAfter(100*time.Millisecond)))
			f.wantEven("a start", members...)
		}
		time.Sleep(time.Minute)
		standbys := 0
		for _, m := range members {
			s := m.Status()
			if s.State == health.Standby {
				standbys++
			}
			if !s.Ready() || s.Err != nil || len(s.Group.Members) != 7 {
				t.Errorf("the status is %+v", s)
			}
			for i, p := range s.Group.Partitions {
				if p.Owner == "" || p.Backlog != -1 || p.Mine != slices.Contains(m.reading(), i) {
					t.Errorf("a member that reads %v says %+v", m.reading(), p)
				}
			}
		}
		if standbys != 2 {
			t.Errorf("%d stand by", standbys)
		}
		f.publishToAll(400)
		for len(members) > 1 {
			f.must(members[0].Close(t.Context()))
			members = members[1:]
			f.wantEven("a close", members...)
		}
		f.wantAllHandled(0)
		if n := f.refusals.Load(); n > 0 || f.logged("WARN") > 0 {
			t.Errorf("%d locks were refused, and the log is\n%s", n, &f.log)
		}
	})
}

func TestTheOthersShareTheDeadMembersPartitions(t *testing.T) {
	for dead, role := range []string{"the leader", "a follower"} {
		onFleet(t, 6, func(t *testing.T, f *fleet) {
			f.publishToAll(100)
			var members []*member
			for range 3 {
				members = append(members, f.run(f.ackAfter(100*time.Millisecond)))
				f.wantEven("a start", members...)
			}
			members[dead].cutOff()
			f.wantEven("the death of "+role, slices.Delete(members, dead, dead+1)...)
			f.wantAllHandled(f.sent)
		})
	}
}

func TestAssignLimitsWhatTheGroupGives(t *testing.T) {
	onFleet(t, 4, func(t *testing.T, f *fleet) {
		all := f.run(f.ack)
		f.wantEven("a start", all)
		f.cfg.Assign = []int{1}
		some := f.run(f.ack)
		f.wantReading(time.Second, some, 1)
		f.must(some.Assign(t.Context(), 2))
		f.wantReading(time.Second, some, 1, 2)
		f.must(some.Unassign(t.Context(), 1))
		f.wantReading(time.Second, all, 0, 1, 3)
		all.Pause()
		time.Sleep(time.Minute)
		f.wantReading(0, all, 0, 1, 3)
		if n := f.refusals.Load(); n > 0 {
			t.Errorf("%d locks were refused", n)
		}
	})
}

func TestOnlyTheOwnerMovesAPartition(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.publishToAll(3)
		first := f.newMember()
		f.must(first.Rewind(t.Context(), stream.AtOffset(2)))
		second := f.newMember()
		if err := second.Rewind(t.Context(), stream.First()); !errors.Is(err, stream.ErrStandby) {
			t.Errorf("a second member's Rewind returned %v", err)
		}
		second.Pause()
		go func() { _ = second.Run(t.Context(), f.ack) }()
		f.wantEven("a start", first, second)
		moved := second.reading()[0]
		if err := first.Rewind(t.Context(), stream.First(), moved); !errors.Is(err, stream.ErrStandby) {
			t.Errorf("the last owner's Rewind returned %v", err)
		}
		f.must(second.Rewind(t.Context(), stream.First(), moved))
		f.wantStored(f.store, moved, -1)
		f.wantStored(f.store, 1-moved, 1)
	})
}

func TestADrainingMemberTakesNoMorePartitions(t *testing.T) {
	onFleet(t, 3, func(t *testing.T, f *fleet) {
		slow := f.run(f.ackAfter(20 * time.Second))
		leaving, staying := f.run(f.ack), f.run(f.ack)
		f.wantEven("a start", slow, leaving, staying)
		f.publish(slow.reading()[0], "")
		time.Sleep(time.Second)
		go slow.stop()
		time.Sleep(time.Second)
		leaving.stop()
		f.within(time.Second, "the one that stays has two", func() bool { return len(staying.reading()) == 2 })
	})
}

// The released version joins no group, and only polls the locks.
func TestMembersWaitForTheLocksOfAnOldWorker(t *testing.T) {
	onFleet(t, 4, func(t *testing.T, f *fleet) {
		old := f.channel()
		_, err := old.QueueDeclare("s-0@g.lock", false, true, true, false, nil)
		f.must(err)
		_, err = old.Consume("s-0@g.lock", "lock", true, true, false, false, nil)
		f.must(err)
		f.publishToAll(2)
		first := f.run(f.ack)
		time.Sleep(time.Minute)
		f.wantReading(0, first, 1, 2, 3)
		if s := first.Status(); s.State != health.Subscribed || s.Err != nil || s.Group.Partitions[0].Mine || s.Group.Partitions[0].Owner != "" {
			t.Errorf("the status is %+v, with %+v", s, s.Group)
		}
		if s := first.Status(); s.WaitingFor != "lock" || !strings.Contains(s.Reason, `"s-0"`) {
			t.Errorf("it waits for %q: %s", s.WaitingFor, s.Reason)
		}
		f.mu.Lock()
		if n := strings.Count(f.log.String(), "lock stays taken"); n != 1 {
			t.Errorf("it has warned %d times", n)
		}
		f.mu.Unlock()
		if err := first.Rewind(t.Context(), stream.First(), 0); !errors.Is(err, stream.ErrStandby) {
			t.Errorf("Rewind returned %v", err)
		}
		second := f.run(f.ack)
		time.Sleep(time.Minute)
		f.must(old.Cancel("lock", false))
		f.wantEven("the old worker has stopped", first, second)
		f.wantAllHandled(0)
	})
}

// A member with no room for the group's channels only polls the locks, as the released version does.
func TestAMemberWithTooFewChannelsReadsUnbalanced(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.publishToAll(300)
		f.query = "?channel_max=5"
		h := f.ackAfter(100 * time.Millisecond)
		polling := f.run(h)
		f.wantReading(time.Second, polling, 0, 1)
		f.query = ""
		a, b := f.run(h), f.run(h)
		time.Sleep(10 * time.Second)
		if s := polling.Status(); s.State != health.Subscribed || s.Err != nil || s.Group != nil || f.logged("WARN") != 1 {
			t.Errorf("the status is %+v, and the log\n%s", s, &f.log)
		}
		polling.stop()
		f.wantEven("it has stopped", a, b)

		f.query = "?channel_max=5"
		polling = f.run(h)
		time.Sleep(10 * time.Second)
		a.stop()
		b.stop()
		f.wantReading(5*time.Second, polling, 0, 1)
		f.wantAllHandled(0)
	})
}

func TestTheGroupsChannelsGiveWayToAssign(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		f.query, f.cfg.Assign = "?channel_max=5", []int{0}
		m := f.run(f.ack)
		f.wantReading(time.Second, m, 0)
		if m.Status().Group == nil {
			t.Error("it does not balance, though there is room")
		}
		f.must(m.Assign(t.Context(), 1))
		f.publishToAll(2)
		f.wantAllHandled(0)
		f.wantReading(0, m, 0, 1)
	})
}

// Named partitions are numbered by each member's own list, so a number can mean two different streams.
func TestMembersWithDifferentBindingKeysReadEveryPartition(t *testing.T) {
	for _, lists := range [][][]string{{{"0"}, {"1"}}, {{"0", "1"}, {"1", "0"}}} {
		onFleet(t, 2, func(t *testing.T, f *fleet) {
			all := f.cfg.Options
			for _, keys := range lists {
				f.cfg.Options = stream.Options{BindingKeys: keys}
				f.run(f.ack)
			}
			time.Sleep(5 * time.Second)
			f.cfg.Options = all
			f.publishToAll(3)
			f.wantAllHandled(0)
		})
	}
}

func TestMembersWithTheSameBindingKeysBalance(t *testing.T) {
	onFleet(t, 2, func(t *testing.T, f *fleet) {
		all := f.cfg.Options
		f.cfg.Options = stream.Options{BindingKeys: []string{"1", "0"}}
		first := f.run(f.ack)
		time.Sleep(time.Second)
		second := f.run(f.ack)
		f.cfg.Options = all
		f.wantEven("a start", first, second)
	})
}

// A broker under strain can take half a minute to delete the lock of a connection that has gone.
func TestAMemberWithNothingButALockedPartitionSaysSo(t *testing.T) {
	onFleet(t, 1, func(t *testing.T, f *fleet) {
		gone := f.channel()
		_, err := gone.QueueDeclare("s-0@g.lock", false, true, true, false, nil)
		f.must(err)
		_, err = gone.Consume("s-0@g.lock", "lock", true, true, false, false, nil)
		f.must(err)
		member := f.run(f.ack)
		f.within(2*time.Second, "it says why", func() bool { return member.Status().WaitingFor == "lock" })
		if s := member.Status(); !s.Ready() {
			t.Errorf("it would hold up a deploy: %+v", s)
		}
		f.must(gone.Close())
		f.within(4*time.Second, "it reads", func() bool { return len(member.reading()) == 1 && member.Status().Reason == "" })
	})
}
