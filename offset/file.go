package offset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/cenkalti/backoff/v4"

	"github.com/ackq/ackq/internal/hook"
)

var (
	// ErrLocked means that another process, or another [File], has the file open.
	ErrLocked = errors.New("the file is in use")

	// ErrDamaged means that neither the file nor its backup is intact.
	ErrDamaged = errors.New("the file is damaged")
)

const (
	backupSuffix  = ".bak"
	fileCloseWait = 5 * time.Second
)

// File is a [Store] on the local disk, for any number of groups and streams whose
// names are valid UTF-8. The group may be empty.
//
// The file is JSON with a version and a checksum, so it can be read but not
// edited. Each Save replaces it atomically, and then its backup likewise.
type File struct {
	path      string
	replace   func(path string, data []byte) error
	groups    atomic.Pointer[fileGroups] // never changed in place
	writeLock chan struct{}              // held during a write
	closed    chan struct{}
	close     func() error
}

var _ Store = (*File)(nil)

// OpenFile reads the positions in the file at path, and locks it until Close or
// the end of the process. It creates missing directories, and keeps path+".bak",
// path+".lock" and, during a Save, a ".tmp" file beside the file.
//
// If the file is damaged or missing, OpenFile uses the backup and logs a warning
// to slog's default logger. It starts empty only if neither exists. Its error
// wraps [ErrLocked] or [ErrDamaged] where those are the cause.
func OpenFile(path string) (*File, error) {
	if path == "" {
		return nil, errors.New("offset: OpenFile needs the path of a file")
	}
	f, err := openFile(path)
	if err != nil {
		return nil, fmt.Errorf("offset: open %s: %w", path, err)
	}
	return f, nil
}

func openFile(path string) (*File, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// A rename would replace a link, and each link would have a lock of its own.
	path = followLinks(path)
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file: name a file, not its directory")
	}
	if err := makeDirs(filepath.Dir(path)); err != nil {
		return nil, err
	}
	unlock, err := takeLock(path + ".lock")
	if err != nil {
		return nil, err
	}
	groups, err := readFileOrBackup(path)
	if err != nil {
		return nil, errors.Join(err, unlock())
	}
	f := &File{path: path, replace: replaceFile, writeLock: make(chan struct{}, 1), closed: make(chan struct{})}
	f.groups.Store(&groups)
	f.close = sync.OnceValue(func() error { return f.shutDown(unlock) })
	return f, nil
}

func readFileOrBackup(path string) (fileGroups, error) {
	unusable := func(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.As(err, new(damageError)) }
	groups, err := readGroups(path)
	if !unusable(err) {
		return groups, err
	}
	backup := path + backupSuffix
	groups, backupErr := readGroups(backup)
	switch {
	case backupErr == nil:
		slog.Warn("offset: the file of positions is unusable, so its backup is used", "file", path, "error", err)
		return groups, nil
	case !unusable(backupErr):
		return nil, fmt.Errorf("it is unusable (%s), and its backup %s cannot be read: %w", err.Error(), backup, backupErr)
	case errors.Is(err, fs.ErrNotExist) && errors.Is(backupErr, fs.ErrNotExist):
		return fileGroups{}, nil
	}
	return nil, fmt.Errorf("%w (%s) and %s is no help (%s): restore either from a copy, or delete both to start again with no positions",
		ErrDamaged, err.Error(), backup, backupErr.Error())
}

// Load returns the position that was saved last, and whether there is one. It
// does not touch the disk.
func (f *File) Load(ctx context.Context, group, stream string) (position int64, found bool, err error) {
	if err = f.checkOpen(ctx); err == nil {
		err = checkFileName(group, stream)
	}
	if err != nil {
		return 0, false, fmt.Errorf("offset: load from %s: %w", f.path, err)
	}
	position, found = (*f.groups.Load())[group][stream]
	return position, found, nil
}

// Save stores all of the positions or none, and returns nil once they are synced
// to the disk. If ctx ends first the write goes on, and later Saves wait for it.
func (f *File) Save(ctx context.Context, group string, positions map[string]int64) error {
	if err := f.save(ctx, group, maps.Clone(positions)); err != nil {
		return fmt.Errorf("offset: save to %s: %w", f.path, err)
	}
	return nil
}

func (f *File) save(ctx context.Context, group string, positions map[string]int64) error {
	for stream, position := range positions {
		if err := checkFileName(group, stream); err != nil {
			return err
		}
		if position < -1 {
			return backoff.Permanent(fmt.Errorf("position %d of stream %q is below -1", position, stream))
		}
	}
	if err := f.checkOpen(ctx); err != nil || len(positions) == 0 {
		return err
	}
	select {
	case f.writeLock <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	case <-f.closed:
		return f.checkOpen(ctx)
	}
	result := make(chan error, 1)
	go func() {
		defer func() { <-f.writeLock }()
		err := f.checkFence(ctx, group, positions)
		if err == nil {
			err = f.write(group, positions)
		}
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkFence lets a member of a group lower a position only while it has the partition. The caller holds writeLock.
func (f *File) checkFence(ctx context.Context, group string, positions map[string]int64) error {
	fence, stored := hook.FenceOf(ctx), (*f.groups.Load())[group]
	for stream, position := range positions {
		if old, found := stored[stream]; fence != nil && found && position < old {
			return fence.Confirm(ctx)
		}
	}
	return nil
}

// write makes the backup from memory too, so that damage to the file cannot spread to it.
func (f *File) write(group string, positions map[string]int64) error {
	groups := f.groups.Load().with(group, positions)
	data, err := groups.encode()
	if err != nil {
		return err
	}
	if err := f.replace(f.path, data); err != nil {
		return err
	}
	f.groups.Store(&groups)
	return f.replace(f.path+backupSuffix, data)
}

// Close frees the lock, and may be called more than once. It waits up to 5
// seconds for a write that is in progress. After that it returns an error, and the
// lock is freed when the write ends.
func (f *File) Close() error { return f.close() }

func (f *File) shutDown(unlock func() error) error {
	close(f.closed)
	result := make(chan error, 1)
	go func() {
		f.writeLock <- struct{}{} // never released
		result <- unlock()
	}()
	var err error
	select {
	case err = <-result:
	case <-time.After(fileCloseWait):
		err = errors.New("a write is stuck, and the file stays locked until it ends: check the disk")
	}
	if err != nil {
		return fmt.Errorf("offset: close %s: %w", f.path, err)
	}
	return nil
}

func (f *File) checkOpen(ctx context.Context) error {
	select {
	case <-f.closed:
		return backoff.Permanent(fs.ErrClosed)
	default:
		return ctx.Err()
	}
}

// checkFileName refuses what JSON would silently turn into another name.
func checkFileName(group, stream string) error {
	if !utf8.ValidString(group) || !utf8.ValidString(stream) {
		return backoff.Permanent(fmt.Errorf("group %q, stream %q: names must be valid UTF-8", group, stream))
	}
	return nil
}
