package acking_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"

	"github.com/ackq/ackq/acking"
)

func ExampleMode_flag() {
	var mode acking.Mode
	flags := flag.NewFlagSet("worker", flag.ExitOnError)
	flags.TextVar(&mode, "acking", acking.Manual, "manual or auto")
	_ = flags.Parse([]string{"-acking", "Auto"})
	fmt.Println(mode)
	// Output: auto
}

func ExampleMode_json() {
	var settings struct{ Payments, Metrics acking.Mode }
	if err := json.Unmarshal([]byte(`{"metrics": "auto"}`), &settings); err != nil {
		log.Fatal(err)
	}
	fmt.Println(settings.Payments, settings.Metrics)
	// Output: manual auto
}
