package main

import (
	"crypto/sha256"
	"maps"

	"github.com/ackq/ackq/dlx"
)

// A digest identifies a letter. It covers every field, including the time of failure.
type digest [sha256.Size]byte

func digestOf(l *dlx.Letter) (digest, error) {
	line, err := l.MarshalJSON()
	return sha256.Sum256(line), err
}

// A letterSet counts letters by digest.
type letterSet map[digest]int

func (s letterSet) add(l *dlx.Letter) error {
	d, err := digestOf(l)
	s[d]++
	return err
}

func (s letterSet) addExported(it item) error {
	if it.err != nil {
		return it.err
	}
	l, err := readExported(it.text)
	if err != nil {
		return err
	}
	return s.add(&l)
}

// narrow returns a match function for one pass. It also requires a letter to be in s, and
// accepts each letter only as many times as s counts it.
func (s letterSet) narrow(match func(*dlx.Letter) bool) func(*dlx.Letter) bool {
	left := maps.Clone(s)
	return func(l *dlx.Letter) bool {
		if !match(l) {
			return false
		}
		d, err := digestOf(l)
		if err != nil || left[d] == 0 {
			return false
		}
		left[d]--
		return true
	}
}
