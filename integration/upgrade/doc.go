// Package upgrade tests the present code against the last release: the release's programs, the data that
// it stores, and its command. The tests need the git history, and skip without it.
package upgrade
