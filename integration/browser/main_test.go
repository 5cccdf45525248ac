// Package browser_test does each job of the console in Chromium. It is a module of its own, so that
// the browser's driver is no dependency of ackq. The environment chooses the broker, as for ../.
package browser_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/chromedp/chromedp"
	"go.uber.org/goleak"

	"github.com/ackq/ackq/integration/internal/rig"
)

var shots = flag.String("shots", "", "save a picture of each page, wide and narrow, in this `directory`")

var (
	mq       *rig.Rig
	chromium context.Context
)

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, "browser:", err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	stop, err := startChromium()
	if err != nil {
		return fmt.Errorf("start Chromium; install it, or name it in ACKQ_TEST_CHROMIUM: %w", err)
	}
	defer stop()
	if mq, err = rig.Start(); err != nil {
		return err
	}
	fmt.Println("browser: using", mq)
	failed := m.Run() != 0
	stop()
	if err := mq.Stop(); err != nil || failed {
		return err
	}
	return goleak.Find(goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock"))
}

func startChromium() (stop func(), _ error) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(cmp.Or(os.Getenv("ACKQ_TEST_CHROMIUM"), "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.WSURLReadTimeout(3*rig.Timeout)) // a first start on a busy machine is slow
	if os.Geteuid() == 0 { // as root it does not start otherwise
		options = append(options, chromedp.NoSandbox)
	}
	allocator, free := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(allocator)
	chromium = ctx
	return func() { cancel(); free() }, chromedp.Do(ctx)
}
