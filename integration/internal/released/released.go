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
	"runtime"
	"strings"
)

// Commit is the last release.
const Commit = "0c149fc"

// ImporterPath is the path of the module that Importer makes.
const ImporterPath = "example.com/importer"

const module = "github.com/ackq/ackq"

// ErrNoHistory means that the source came without that commit, as a module zip or a shallow clone does.
var ErrNoHistory = errors.New("the git history does not have the release " + Commit + "; use a full clone")

// A Tree is a directory with a module: the release's source, or an importer of the present code.
type Tree string

// Extract writes the release's source into an empty directory. Call it from inside the checkout.
// The tree gets the present go.mod and go.sum, so that it needs no module that the checkout does not.
func Extract(dir string) (Tree, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	archive, err := exec.Command("git", "-C", root, "archive", "--format=zip", "-0", Commit).Output()
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return "", err
	}
	if err := os.CopyFS(dir, files); err != nil {
		return "", err
	}
	return Tree(dir), copyModuleFiles(root, dir)
}

// Importer makes, in an empty directory, another module that imports the present code. What is
// added to it can use only the public API. Call it from inside the checkout.
func Importer(dir string) (Tree, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	if err := errors.Join(os.MkdirAll(dir, 0o750), copyModuleFiles(root, dir)); err != nil {
		return "", err
	}
	edit := exec.Command("go", "-C", dir, "mod", "edit", "-module", ImporterPath, "-require", module+"@v0.0.0", "-replace", module+"="+root)
	if out, err := edit.CombinedOutput(); err != nil {
		return "", fmt.Errorf("write the importer's go.mod: %w\n%s", err, out)
	}
	return Tree(dir), nil
}

func checkout() (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	return strings.TrimSpace(string(root)), nil
}

func copyModuleFiles(from, to string) error {
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(from, name))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(to, name), text, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// Add copies a program's files into the tree, as the package at that path.
func (t Tree) Add(pkg string, files fs.FS) error {
	return os.CopyFS(filepath.Join(string(t), pkg), files)
}

// Build compiles the tree's package at a path such as "cmd/ackq", or one of ackq's by its import path,
// and returns the program's file.
func (t Tree) Build(pkg string) (string, error) {
	program := filepath.Join(string(t), "bin", strings.ReplaceAll(strings.TrimPrefix(pkg, module+"/"), "/", "-"))
	if !strings.HasPrefix(pkg, module+"/") {
		pkg = "./" + pkg
	}
	if runtime.GOOS == "windows" {
		program += ".exe"
	}
	// With no -trimpath, the dependencies come from the build cache of the checkout. -w makes linking faster.
	if out, err := exec.Command("go", "-C", string(t), "build", "-buildvcs=false", "-ldflags=-w", "-o", program, pkg).CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s in %s: %w\n%s", pkg, t, err, out)
	}
	return program, nil
}
