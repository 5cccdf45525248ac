package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// A part is what a fault acts on. Two faults of one part never overlap, so at most one node is down.
type part int

const (
	nodes part = iota
	links
	workers
	database
	everything // such a fault has a step to itself
)

// A fault causes one kind of failure. Its run returns once the cause is gone.
type fault struct {
	name string
	part part
	run  func(*attempt) error
}

var faults = []fault{
	{"leader", nodes, (*attempt).killLeader},
	{"restart", nodes, (*attempt).restartNode},
	{"rolling", nodes, (*attempt).restartEachNode},
	{"pause", nodes, (*attempt).pauseNode},
	{"partition", nodes, (*attempt).isolateNode},
	{"alarm", nodes, (*attempt).memoryAlarm},
	{"disk", nodes, (*attempt).diskAlarm},
	{"delete", everything, (*attempt).deleteEmptyQueues},
	{"stall", links, (*attempt).stallLinks},
	{"cut", links, (*attempt).cutLinks},
	{"half-cut", links, (*attempt).cutPublishingFirst},
	{"sigterm", workers, func(a *attempt) error { return a.replaceWorkers(syscall.SIGTERM) }},
	{"sigkill", workers, func(a *attempt) error { return a.replaceWorkers(syscall.SIGKILL) }},
	{"freeze", workers, (*attempt).freezeWorker},
	{"scale", workers, (*attempt).addReplicas},
	{"upgrade", everything, (*attempt).upgrade},
	{"database", database, (*attempt).restartDatabase},
}

// A planned is a fault, and the seed of its choices.
type planned struct {
	fault
	seed uint64
}

// A step is the faults between two waits for work to resume.
type step []planned

func (s step) String() string {
	var names []string
	for _, f := range s {
		names = append(names, f.name)
	}
	return strings.Join(names, "+")
}

// plan shuffles the round as often as count takes, and puts the faults into steps of at most that size.
func plan(seed uint64, round []fault, count, size int) (steps []step) {
	random := rand.New(rand.NewPCG(seed, 0))
	var order []int
	open := -1 // the step that is being filled
	for range cmp.Or(count, len(round)) {
		if len(order) == 0 {
			order = random.Perm(len(round))
		}
		next := planned{round[order[0]], random.Uint64()}
		switch order = order[1:]; {
		case next.part == everything:
			steps = append(steps, step{next})
		case open >= 0 && len(steps[open]) < size:
			steps[open] = append(steps[open], next)
		default:
			steps, open = append(steps, step{next}), len(steps)
		}
	}
	return steps
}

func chosenFaults(names string) (chosen []fault, _ error) {
	if names == "" {
		return faults, nil
	}
	for entry := range strings.SplitSeq(names, ",") {
		name, count, _ := strings.Cut(entry, "=")
		times, err := strconv.Atoi(cmp.Or(count, "1"))
		if err != nil || times < 1 {
			return nil, fmt.Errorf("%q has no valid count", entry)
		}
		i := slices.IndexFunc(faults, func(f fault) bool { return f.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no fault %q", name)
		}
		chosen = append(chosen, slices.Repeat(faults[i:i+1], times)...)
	}
	return chosen, nil
}
