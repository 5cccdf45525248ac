// Package install checks that the README's commands and worker run outside the checkout, with ackq
// taken from a module zip and from a git URL. Run it with .ci/install.
package install
