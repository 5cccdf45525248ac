// Package ratelimit lets the consumers that share a rate.Limiter take turns at it.
package ratelimit

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Lines has a line for each Limiter that someone waits for. A connection has one,
// for all its consumers. The zero value is ready to use.
type Lines struct {
	mu    sync.Mutex
	lines map[*rate.Limiter]*line
}

// A line reserves tokens for its first user only. So users who wait, pause or
// close leave the Limiter with no debt, and save no tokens for later.
type line struct {
	users  []*User
	tokens tokens
}

// A User is one consumer of a Limiter. It is not safe for concurrent use.
type User struct {
	Lines   *Lines
	Limiter *rate.Limiter
	Wake    func() // called on a new goroutine when its turn comes

	line *line // nil unless it is in one
	away bool  // others may pass it; guarded by Lines.mu
}

// first returns whose turn it is, or nil.
func (l *line) first() *User {
	if i := slices.IndexFunc(l.users, func(u *User) bool { return !u.away }); i >= 0 {
		return l.users[i]
	}
	return nil
}

// InLine reports whether u waits for tokens.
func (u *User) InLine() bool { return u.line != nil }

// Take takes n tokens and returns 0. If it cannot, u gets or keeps a place in
// line, and Take returns how long to wait before calling it again.
func (u *User) Take(n int) time.Duration {
	if u.Limiter.Limit() == rate.Inf {
		return 0
	}
	all := u.Lines
	all.mu.Lock()
	defer all.mu.Unlock()
	l, now := all.lines[u.Limiter], time.Now()
	if l == nil {
		if u.Limiter.AllowN(now, n) {
			return 0
		}
		if l = new(line); all.lines == nil {
			all.lines = map[*rate.Limiter]*line{}
		}
		all.lines[u.Limiter] = l
	}
	if u.away = false; u.line == nil {
		l.users, u.line = append(l.users, u), l
	}
	if l.first() != u {
		return maxWait
	}
	return l.tokens.take(u.Limiter, n, now)
}

// Leave gives up u's place, if it has one.
func (u *User) Leave() {
	u.change(func(l *line) {
		l.users, u.line = slices.DeleteFunc(l.users, func(other *User) bool { return other == u }), nil
		if len(l.users) == 0 {
			l.tokens.refund(time.Now())
			delete(u.Lines.lines, u.Limiter)
		}
	})
}

// LetPass keeps u's place, but lets others go first until its next Take.
func (u *User) LetPass() { u.change(func(*line) { u.away = true }) }

// change applies f to u's line, and wakes a user who has become the first.
func (u *User) change(f func(*line)) {
	l := u.line
	if l == nil {
		return
	}
	u.Lines.mu.Lock()
	defer u.Lines.mu.Unlock()
	before := l.first()
	f(l)
	if next := l.first(); next != nil && next != before {
		go next.Wake() // it takes a lock that comes before this one
	}
}
