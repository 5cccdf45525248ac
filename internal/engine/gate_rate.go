package engine

import (
	"golang.org/x/time/rate"

	"github.com/ackq/ackq/internal/ratelimit"
)

// A rateGate is closed until the rate limit has a token for each message.
type rateGate struct{ user ratelimit.User }

func newRateGate(s *Scheduler) *rateGate {
	return &rateGate{ratelimit.User{Lines: s.cfg.RateLines, Limiter: s.cfg.RateLimit, Wake: s.Wake}}
}

func (g *rateGate) Admit(r *Request) {
	if r.noWorker { // it keeps its place, or others would take each token while it waits for a worker
		return
	}
	if r.callerLeft { // it may be back at once, and would never be first if it lost its place each time
		g.user.LetPass()
		return
	}
	if r.wakeNext = true; r.N() > 0 {
		if wait := g.user.Take(min(r.N(), r.s.ready.len)); wait > 0 {
			r.CloseUntil(r.Now() + wait)
			return
		}
	}
	g.user.Leave() // it has had its turn, or waits for something else
}

func (g *rateGate) Reason(r *Request) Reason {
	if r.WorkerWaits() && g.user.InLine() {
		return Reason{Word: "rate", Text: "waiting for the rate limit"}
	}
	return Reason{}
}

// A burstGate keeps a batch within the rate limit's burst. It never closes. It comes
// before the batchGate, so that no batch waits to grow beyond the burst.
type burstGate struct{ limiter *rate.Limiter }

func (g burstGate) Admit(r *Request) {
	if r.N() > 1 && g.limiter.Limit() != rate.Inf {
		r.Limit(max(g.limiter.Burst(), 1))
	}
}

func (burstGate) Reason(*Request) Reason { return Reason{} }
