package rig

import (
	"errors"
	"fmt"
	"time"
)

// A resourceLimit is a setting of the broker that raises an alarm when it is passed.
type resourceLimit struct {
	resource string
	get, set string // Erlang functions
	passed   string // a value that is always passed
}

var (
	memoryLimit = resourceLimit{"memory", "vm_memory_monitor:get_vm_memory_high_watermark", "vm_memory_monitor:set_vm_memory_high_watermark", "{absolute, 1}"}
	diskLimit   = resourceLimit{"disk", "rabbit_disk_monitor:get_disk_free_limit", "rabbit_disk_monitor:set_disk_free_limit", "1 bsl 60"}
)

func (run rabbitmqctl) raiseAlarm() (func() error, error) { return run.raise(memoryLimit) }

func (run rabbitmqctl) raise(limit resourceLimit) (clearAlarm func() error, _ error) {
	// The default differs between versions, so the old value is read, as an Erlang term.
	old, err := run.ctl("eval", limit.get+"().")
	if err != nil {
		return nil, err
	}
	clearAlarm = func() error { return run.setLimit(limit, old, false) }
	if err := run.setLimit(limit, limit.passed, true); err != nil {
		return nil, errors.Join(err, clearAlarm())
	}
	return clearAlarm, nil
}

// setLimit returns once the limit's alarm is in the wanted state.
func (run rabbitmqctl) setLimit(limit resourceLimit, term string, wantAlarm bool) error {
	alarmed := "lists:keymember({resource_limit, " + limit.resource + ", node()}, 1, rabbit_alarm:get_alarms())."
	out, err := run.ctl("eval", limit.set+"("+term+"), "+alarmed)
	for deadline := time.Now().Add(Timeout); err == nil && out != fmt.Sprint(wantAlarm); {
		if time.Now().After(deadline) {
			return fmt.Errorf("with a limit of %s, the %s alarm is still %q", term, limit.resource, out)
		}
		out, err = run.ctl("eval", alarmed)
	}
	return err
}
