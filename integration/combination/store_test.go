package combination_test

import (
	"context"
	"errors"
	"maps"
	"sync"
)

// positions are a stream's stored positions, by partition. They outlive processes.
type positions struct {
	mu sync.Mutex
	at map[string]int64
}

func (p *positions) load(partition string) (int64, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	position, found := p.at[partition]
	return position, found
}

// A store is one process's offset.Store.
type store struct{ *process }

func (s store) trouble() error {
	if s.world.storeDown.on() || s.killed.Load() {
		return errors.New("the store is down")
	}
	return nil
}

func (s store) Load(_ context.Context, _, partition string) (int64, bool, error) {
	position, found := s.world.positions.load(partition)
	return position, found, s.trouble()
}

func (s store) Save(_ context.Context, _ string, at map[string]int64) error {
	if err := s.trouble(); err != nil {
		return err
	}
	p := &s.world.positions
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.Copy(p.at, at)
	return nil
}
