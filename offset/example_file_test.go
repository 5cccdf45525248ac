package offset_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ackq/ackq/offset"
)

func ExampleOpenFile() {
	dir, err := os.MkdirTemp("", "positions")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	store, err := offset.OpenFile(filepath.Join(dir, "positions.json"))
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = store.Close() }()

	ctx := context.Background()
	if err := store.Save(ctx, "billing", map[string]int64{"orders": 41}); err != nil {
		log.Print(err)
		return
	}
	fmt.Println(store.Load(ctx, "billing", "orders"))
	// Output: 41 true <nil>
}
