package cron_test

import (
	"fmt"
	"time"

	"github.com/ackq/ackq/transact/cron"
)

// Berlin has no 02:30 on 28 March 2027, because its clocks go forward.
func ExampleParse() {
	nightly, err := cron.Parse("30 2 * * *", "Europe/Berlin")
	if err != nil {
		panic(err)
	}
	tick := time.Date(2027, time.March, 27, 0, 0, 0, 0, time.UTC)
	for range 3 {
		tick = nightly.Next(tick)
		fmt.Println(tick)
	}
	// Output:
	// 2027-03-27 02:30:00 +0100 CET
	// 2027-03-28 03:00:00 +0200 CEST
	// 2027-03-29 02:30:00 +0200 CEST
}
