// Package fileinfo wraps os.Stat for callers that treat any error as a missing file. It follows symbolic links.
package fileinfo

import "os"

// Exists reports whether there is a file or a folder at path.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Size returns a file's size in bytes, or zero if the file is missing.
func Size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
