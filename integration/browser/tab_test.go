package browser_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/ackq/ackq/integration/internal/rig"
)

// A tab is one operator's browser. It clicks and types as a person does. An error in a script,
// or anything that the content security policy refuses, fails the test.
type tab struct {
	*testing.T
	ctx       context.Context
	downloads string
}

func openTab(t *testing.T, url string) *tab {
	t.Helper()
	ctx, cancel := chromedp.NewContext(chromium, chromedp.WithNewBrowserContext())
	b := &tab{t, ctx, t.TempDir()}
	messages, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		for m, err := range messages {
			if err != nil {
				return
			} else if m.IsException() || m.Source == "security" || m.Source == "" {
				t.Errorf("the browser says: %v", m)
			}
		}
	}()
	t.Cleanup(func() { cancel(); <-watched })
	_, err := chromedp.CallBrowser(ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{
		Behavior: browser.SetDownloadBehaviorBehaviorAllow, BrowserContextID: chromedp.FromContext(ctx).BrowserContextID, DownloadPath: b.downloads,
	})
	must(t, err)
	b.do(chromedp.EmulateViewport(1280, 800))
	b.open(url)
	return b
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, rig.Timeout)
	defer cancel()
	must(b, chromedp.Do(ctx, steps...))
}

func (b *tab) open(url string) { b.Helper(); b.do(chromedp.Navigate(url)) }

// eval returns the zero value while the page is changing.
func eval[T any](b *tab, format string, args ...any) T {
	ctx, cancel := context.WithTimeout(b.ctx, rig.Timeout)
	defer cancel()
	value, _ := chromedp.Run(ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	return value
}

func (b *tab) until(what string, cond func() bool) {
	b.Helper()
	for deadline := time.Now().Add(rig.Timeout); !cond(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("timed out waiting until %s. The page at %s:\n%.3000s", what, b.url(), b.text("body"))
		}
	}
}

func (b *tab) url() string { return eval[string](b, "location.href") }

// texts returns what each element shows, with single spaces.
func (b *tab) texts(selector string) []string {
	return eval[[]string](b, `[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText.replace(/\s+/g, " ").trim())`, selector)
}

func (b *tab) text(selector string) string { return strings.Join(b.texts(selector), "\n") }

// sees waits until the selected elements show all of want.
func (b *tab) sees(selector string, want ...string) {
	b.Helper()
	b.until(fmt.Sprintf("%s shows %q", selector, want), func() bool {
		text := b.text(selector)
		return !slices.ContainsFunc(want, func(w string) bool { return !strings.Contains(text, w) })
	})
}

// lists waits until the selected elements show exactly want.
func (b *tab) lists(selector string, want ...string) {
	b.Helper()
	b.until(fmt.Sprintf("%s are %q", selector, want), func() bool { return slices.Equal(b.texts(selector), want) })
}

// click clicks the first element that the selector matches, and whose text starts with label.
// A live page can move it just before the click. Then the click has no effect, and is made again.
func (b *tab) click(selector, label string) {
	b.Helper()
	b.until(fmt.Sprintf("%s %q is clicked", selector, label), func() bool {
		at := eval[[]float64](b, `{
			const e = [...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.innerText.trim().startsWith(%q));
			e.scrollIntoView({block: "center"});
			window.aim?.abort();
			window.aim = new AbortController();
			addEventListener("click", (click) => {
				aim.missed = !e.contains(click.target);
				if (aim.missed) click.preventDefault(), click.stopPropagation();
			}, {capture: true, once: true, signal: aim.signal});
			const r = e.getClientRects()[0];
			[r.x + r.width / 2, r.y + r.height / 2];
		}`, selector, label)
		if at == nil {
			return false
		}
		b.do(chromedp.MouseClickXY(at[0], at[1]))
		return !eval[bool](b, "aim.abort(), aim.missed === true")
	})
}

// leads runs f, and waits for the page that it leads to.
func (b *tab) leads(f func()) {
	b.Helper()
	b.until("the page is marked", func() bool { return eval[bool](b, "window.left = true") })
	f()
	b.until("the next page has loaded", func() bool { return eval[bool](b, `!window.left && document.readyState == "complete"`) })
}

// follow clicks a link or a button inside the selected part of the page.
func (b *tab) follow(within, label string) {
	b.Helper()
	b.leads(func() { b.click(within+" :is(a, button)", label) })
}

func (b *tab) press(keys string) { b.Helper(); b.do(chromedp.KeyEvent(keys)) }

// fill replaces the text in a field.
func (b *tab) fill(name, text string) {
	b.Helper()
	field := fmt.Sprintf("[name=%q]:not([type=hidden])", name)
	b.click(field, "")
	eval[bool](b, "document.querySelector(%q).select()", field)
	b.press("\b" + text)
}

// download clicks, and returns the file that the browser saves.
func (b *tab) download(within, label string) (name string, content []byte) {
	b.Helper()
	b.click(within+" :is(a, button)", label)
	b.until("the file is saved", func() bool {
		files, _ := os.ReadDir(b.downloads)
		if len(files) != 1 {
			return false
		}
		name = files[0].Name()
		return !strings.HasSuffix(name, ".crdownload") && !strings.HasPrefix(name, ".")
	})
	content, err := os.ReadFile(filepath.Join(b.downloads, name))
	must(b, err)
	must(b, os.Remove(filepath.Join(b.downloads, name)))
	return name, content
}

// look checks that nothing on the page is wider than a phone or a desktop, and that each control has a name.
func (b *tab) look(name string) {
	b.Helper()
	if nameless := eval[[]string](b, `[...document.querySelectorAll("a, button, input:not([type=hidden]), select, textarea")]
		.filter(e => !(e.textContent.trim() || e.ariaLabel || e.labels?.length)).map(e => e.outerHTML)`); len(nameless) > 0 {
		b.Errorf("%s has controls that a screen reader cannot name: %q", name, nameless)
	}
	for _, screen := range []struct {
		width  int64
		scheme string
	}{{360, "dark"}, {780, "light"}, {1280, "light"}} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}},
		})
		must(b, err)
		b.do(chromedp.EmulateViewport(screen.width, 800))
		if wide := eval[[]string](b, `[...document.querySelectorAll("html, .card")].filter(e => e.scrollWidth > e.clientWidth + 1 ||
			[...e.children].some(c => c.getBoundingClientRect().right > e.getBoundingClientRect().right + 1)).map(e => e.getAttribute("id") || e.className)`); len(wide) > 0 {
			b.Errorf("%s does not fit %d pixels: %q", name, screen.width, wide)
		}
		if *shots != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			must(b, err)
			must(b, os.WriteFile(filepath.Join(*shots, fmt.Sprintf("%s-%d.png", name, screen.width)), picture, 0o600))
		}
	}
}
