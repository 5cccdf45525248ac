package soak_test

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
)

const module = "github.com/ackq/ackq/"

type usage struct{ bytes, objects int64 }

// sites are live allocations, by the line of this module that made them.
type sites map[string]usage

// ownHeap returns the live allocations that ackq and the scenarios have made, also through libraries. The whole heap
// moves by more than a small leak would add, with the runtime's caches, the proxies and the embedded broker.
func ownHeap() sites {
	collect()
	n, _ := runtime.MemProfile(nil, false)
	var records []runtime.MemProfileRecord
	for ok := false; !ok; n, ok = runtime.MemProfile(records, false) {
		records = make([]runtime.MemProfileRecord, n+100)
	}
	found := sites{}
	for _, record := range records[:n] {
		if site, ok := siteOf(record.Stack()); ok {
			found[site] = usage{found[site].bytes + record.InUseBytes(), found[site].objects + record.InUseObjects()}
		}
	}
	return found
}

// collect runs twice, since a sync.Pool keeps its contents through one collection.
func collect() {
	runtime.GC()
	runtime.GC()
}

var notOwn = []string{
	"runtime.acquireSudog", "runtime.malg", "runtime.(*timers)", // kept by the scheduler for reuse
	module + "internal/server.", module + "internal/proxy.", module + "integration/soak_test.ownHeap", module + "integration/soak_test.siteOf",
}

func siteOf(stack []uintptr) (site string, ok bool) {
	frames := runtime.CallersFrames(stack)
	for more := len(stack) > 0; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if slices.ContainsFunc(notOwn, func(prefix string) bool { return strings.HasPrefix(f.Function, prefix) }) {
			return "", false
		} else if name, own := strings.CutPrefix(f.Function, module); own && site == "" {
			site = fmt.Sprint(name, ":", f.Line)
		}
	}
	return site, site != ""
}

func (s sites) total() (sum usage) {
	for _, u := range s {
		sum = usage{sum.bytes + u.bytes, sum.objects + u.objects}
	}
	return sum
}

// grownSince lists the sites that have gained the most objects, and those that have gained the most bytes.
func (s sites) grownSince(old sites) string {
	const each = 8
	names := slices.Collect(maps.Keys(s))
	gain := func(site string) usage {
		return usage{s[site].bytes - old[site].bytes, s[site].objects - old[site].objects}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(gain(b).objects, gain(a).objects) })
	slices.SortFunc(names[min(each, len(names)):], func(a, b string) int { return cmp.Compare(gain(b).bytes, gain(a).bytes) })
	var text strings.Builder
	for _, site := range names[:min(2*each, len(names))] {
		fmt.Fprintf(&text, "%+7d objects %+9d bytes  %s\n", gain(site).objects, gain(site).bytes, site)
	}
	return text.String()
}
