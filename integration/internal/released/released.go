// Package released builds programs against the last release of ackq, to run them beside the present code.
package released

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Commit is the last release.
const Commit = "0c149fc"

// ErrNoHistory means that the source came without that commit, as a module zip or a shallow clone does.
var ErrNoHistory = errors.New("the git history does not have the release " + Commit + "; use a full clone")

// A Tree is a directory with the release's source.
type Tree string

// Extract writes the release's source into an empty directory. Call it from inside the checkout.
func Extract(dir string) (Tree, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	archive, err := exec.Command("git", "-C", strings.TrimSpace(string(root)), "archive", "--format=zip", "-0", Commit).Output()
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	return Tree(dir), os.CopyFS(dir, files)
}

// Add copies a program's files into the tree, as the package at that path.
func (t Tree) Add(pkg string, files fs.FS) error {
	return os.CopyFS(filepath.Join(string(t), pkg), files)
}

// Build compiles the tree's package at a path such as "cmd/ackq", and returns the program's file.
func (t Tree) Build(pkg string) (string, error) {
	program := filepath.Join(string(t), "bin", filepath.Base(pkg))
	// With -trimpath, the build cache serves every tree.
	if out, err := exec.Command("go", "-C", string(t), "build", "-trimpath", "-o", program, "./"+pkg).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s of the release: %w\n%s", pkg, err, out)
	}
	return program, nil
}
