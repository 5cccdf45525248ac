package main

import (
	"crypto/sha256"
	"maps"

	"github.com/ackq/ackq/dlx"
)

// A digest tells a letter from all others that differ in anything, the time of failure included.
type digest [sha256.Size]byte

func digestOf(l *dlx.Letter) (digest, error) {
	line, err := l.MarshalJSON()
	return sha256.Sum256(line), err
}

// A letterSet says how many of each letter it has.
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

// narrow returns a match for one pass, which also wants a letter to be in s, and takes each only as often as s has it.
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
