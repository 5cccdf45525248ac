package window

import "time"

const (
	// margin is how much work is prefetched beyond two round trips. It covers the wait to
	// merge acks, and pauses of the broker or the scheduler.
	margin = 15 * time.Millisecond

	// maxBufferTime and maxBytes bound the messages that wait here while another consumer could handle them.
	maxBufferTime = time.Second
	maxBytes      = 32 << 20

	// If a round trip is less than this share of a handler's run time, no spare message is
	// prefetched for it. That message would wait a whole run for a worker.
	minRoundTripShare = 0.02

	// The spare part of the window grows once the need is growthFactor times as large. It shrinks after
	// shrinkDelay if the need is under half of it, or if it holds more than maxBufferTime of work.
	growthFactor = 1.5
	shrinkDelay  = time.Second

	// An estimate needs sampleRuns finished runs for each worker, or sampleTime. A shorter
	// sample is wrong when workers finish at the same time.
	sampleRuns = 4
	sampleTime = time.Second
)

// An Observation is what a consumer saw since the one before.
type Observation struct {
	Elapsed time.Duration

	// Workers is how many messages can be handled at once.
	Workers int

	// Finished counts the handler runs that ended, and Busy is the time that all
	// of them ran within Elapsed, ended or not.
	Finished int
	Busy     time.Duration

	// Starved says that a worker found the buffer empty.
	Starved bool

	// Held counts the messages that fill the window and need no worker, such as
	// those whose retry copy is not yet confirmed.
	Held int

	// Size is the mean size of the messages that arrived, or 0 if none did.
	Size int

	RoundTrip time.Duration
}

// A Controller sizes a window as the number of workers plus a spare part. The spare
// part is the messages that the workers handle while an ack goes to the broker and a
// delivery comes back. A Controller is a value, and Next is a pure function.
type Controller struct {
	limits    Limits
	minWindow int // the limit on bytes never makes the window smaller than this
	window    int

	sum          Observation // since the last estimate
	spareNeeded  float64     // according to the last estimate
	rate         float64     // messages a second, with no worker idle; 0 until known
	size         float64
	held         int
	oversizedFor time.Duration // for how long the window has been too large
}

// NewController returns a Controller that starts at window. However large the
// messages, it leaves room for one per worker, and one more.
func NewController(limits Limits, workers, window int) Controller {
	return Controller{limits: limits, minWindow: workers + 1, window: limits.Clamp(window)}
}

// Window returns the window that the Controller wants.
func (c Controller) Window() int { return c.window }

// MaxWindow returns the largest window that the limits on count and bytes allow.
func (c Controller) MaxWindow() int {
	if c.size == 0 {
		return c.limits.Max
	}
	return c.limits.Clamp(max(int(maxBytes/c.size), c.minWindow))
}

// MinWindow returns the smallest window that the limit on bytes can lead to.
func (c Controller) MinWindow() int { return c.limits.Clamp(c.minWindow) }

// Shrink returns the Controller with a window that suits messages of that size.
func (c Controller) Shrink(size int) Controller {
	c.size = max(c.size, float64(size))
	c.window = min(c.window, c.MaxWindow())
	return c
}

// Next returns the Controller as it is after o.
func (c Controller) Next(o Observation) Controller {
	c = c.estimate(o)
	if o.Size > 0 { // a larger size applies at once, a smaller one gradually
		c.size = max(float64(o.Size), 0.75*c.size)
	}
	held := min(o.Held, c.held) // only those held in two observations in a row
	c.held = o.Held

	need := c.spareNeeded + 2*float64(held)
	largest := c.MaxWindow()
	want := min(c.limits.Clamp(o.Workers+int(min(need, Max))), largest)
	spare := float64(c.window - o.Workers)

	oversizedFor := c.oversizedFor
	c.oversizedFor = 0
	switch {
	case want > c.window:
		if spare <= 0 || float64(want-o.Workers) >= growthFactor*spare || need >= growthFactor*spare && want == largest {
			c.window = want
		}
	case float64(c.window) > growthFactor*float64(largest):
		c.window = want
	case c.rate > 0 && (need < spare/2 || spare > 1+2*float64(held)+1.25*c.rate*maxBufferTime.Seconds()):
		if c.oversizedFor = oversizedFor + o.Elapsed; c.oversizedFor >= shrinkDelay {
			c.window, c.oversizedFor = want, 0
		}
	}
	return c
}

// estimate updates rate and spareNeeded, once the sample is large enough.
func (c Controller) estimate(o Observation) Controller {
	if o.Busy == 0 && o.Finished == 0 { // idle time says nothing about the work
		return c
	}
	s := &c.sum
	s.Elapsed, s.Busy, s.Finished, s.Starved = s.Elapsed+o.Elapsed, s.Busy+o.Busy, s.Finished+o.Finished, s.Starved || o.Starved
	if s.Finished < sampleRuns*o.Workers && s.Elapsed < sampleTime {
		return c
	}
	finished := float64(max(s.Finished, 1))
	if c.rate = finished / max(s.Elapsed, 1).Seconds(); s.Starved { // the rate if no worker had been idle
		c.rate = finished * float64(o.Workers) / max(s.Busy, 1).Seconds()
	}
	spare := c.rate * min(2*o.RoundTrip+margin, maxBufferTime).Seconds()
	if share := o.RoundTrip.Seconds() * c.rate / float64(o.Workers); share > minRoundTripShare || share > minRoundTripShare/2 && c.spareNeeded >= 1 {
		spare = max(spare, 1)
	}
	if s.Finished > 0 || spare < c.spareNeeded { // otherwise rate is only an upper bound
		c.spareNeeded = spare
	}
	c.sum = Observation{}
	return c
}
