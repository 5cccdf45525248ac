// Package recipes_test runs the recipes of docs/sqlc-and-gorm.md. It is a module of its own, so that GORM
// is no dependency of ackq. The environment chooses the broker and the databases, as for ../.
package recipes_test

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"go.uber.org/goleak"

	"github.com/ackq/ackq/integration/internal/rig"
)

var mq *rig.Rig

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, "recipes:", err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	if mq, err = rig.Start(); err != nil {
		return err
	}
	fmt.Println("recipes: using", mq)
	failed := m.Run() != 0
	if err := errors.Join(mq.Stop(), rig.StopDatabases()); err != nil || failed {
		return err
	}
	// With PrepareStmt, GORM starts a goroutine that nothing can stop.
	return goleak.Find(goleak.IgnoreAnyFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
