package window

import "time"

const (
	// slack is the work kept in hand beyond two round trips. It covers the wait
	// to merge acks, and a broker or a scheduler that pauses.
	slack = 15 * time.Millisecond

	// hoard and maxBytes bound what waits here and could be elsewhere.
	hoard    = time.Second
	maxBytes = 32 << 20

	// A round trip under this share of the service time is not worth a spare
	// message, which would wait a whole service time for a worker.
	negligible = 0.02

	// The spare part of the window grows once the need is growth times as large,
	// and shrinks once it has been under half, or it has hoarded, for patience.
	growth   = 1.5
	patience = time.Second

	// An estimate waits for each worker to finish this many, or for this long.
	// Workers that finish in step would fool a shorter one.
	evidenceRuns = 4
	evidenceTime = time.Second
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

// A Controller sizes a window as the workers plus a spare part: the messages
// that they get through while an ack travels to the broker and a delivery back.
// It is a value, and Next a pure function.
type Controller struct {
	limits Limits
	floor  int // the least that the limit on bytes may leave
	window int

	sum     Observation // since the last estimate
	flow    float64     // the spare that the last estimate calls for
	rate    float64     // messages a second, with no worker idle; 0 until known
	size    float64
	held    int
	surplus time.Duration // for how long the window has been too large
}

// NewController returns a Controller that starts at window. However large the
// messages, it leaves room for workers of them and one more.
func NewController(limits Limits, workers, window int) Controller {
	return Controller{limits: limits, floor: workers + 1, window: limits.Clamp(window)}
}

// Window returns the window that the Controller wants.
func (c Controller) Window() int { return c.window }

// Most returns the largest window that the limits on count and bytes allow.
func (c Controller) Most() int {
	if c.size == 0 {
		return c.limits.Max
	}
	return c.limits.Clamp(max(int(maxBytes/c.size), c.floor))
}

// Least returns the smallest window that the limit on bytes can lead to.
func (c Controller) Least() int { return c.limits.Clamp(c.floor) }

// Shrink returns the Controller with a window that suits messages of that size.
func (c Controller) Shrink(size int) Controller {
	c.size = max(c.size, float64(size))
	c.window = min(c.window, c.Most())
	return c
}

// Next returns the Controller as it is after o.
func (c Controller) Next(o Observation) Controller {
	c = c.estimate(o)
	if o.Size > 0 { // larger counts at once, smaller only by degrees
		c.size = max(float64(o.Size), 0.75*c.size)
	}
	held := min(o.Held, c.held) // only what lasts
	c.held = o.Held

	need := c.flow + 2*float64(held)
	most := c.Most()
	want := min(c.limits.Clamp(o.Workers+int(min(need, Max))), most)
	spare := float64(c.window - o.Workers)

	surplus := c.surplus
	c.surplus = 0
	switch {
	case want > c.window:
		if spare <= 0 || float64(want-o.Workers) >= growth*spare || need >= growth*spare && want == most {
			c.window = want
		}
	case float64(c.window) > growth*float64(most):
		c.window = want
	case c.rate > 0 && (need < spare/2 || spare > 1+2*float64(held)+1.25*c.rate*hoard.Seconds()):
		if c.surplus = surplus + o.Elapsed; c.surplus >= patience {
			c.window, c.surplus = want, 0
		}
	}
	return c
}

// estimate updates rate and flow, once there is enough to go on.
func (c Controller) estimate(o Observation) Controller {
	if o.Busy == 0 && o.Finished == 0 { // idle time says nothing about the work
		return c
	}
	s := &c.sum
	s.Elapsed, s.Busy, s.Finished, s.Starved = s.Elapsed+o.Elapsed, s.Busy+o.Busy, s.Finished+o.Finished, s.Starved || o.Starved
	if s.Finished < evidenceRuns*o.Workers && s.Elapsed < evidenceTime {
		return c
	}
	finished := float64(max(s.Finished, 1))
	if c.rate = finished / max(s.Elapsed, 1).Seconds(); s.Starved { // what it could have been
		c.rate = finished * float64(o.Workers) / max(s.Busy, 1).Seconds()
	}
	flow := c.rate * min(2*o.RoundTrip+slack, hoard).Seconds()
	if share := o.RoundTrip.Seconds() * c.rate / float64(o.Workers); share > negligible || share > negligible/2 && c.flow >= 1 {
		flow = max(flow, 1)
	}
	if s.Finished > 0 || flow < c.flow { // otherwise rate is only an upper bound
		c.flow = flow
	}
	c.sum = Observation{}
	return c
}
