package relay

import "io"

// Pipe copies in both directions until either side ends or fails, and then closes both.
func Pipe(a, b io.ReadWriteCloser) {
	copyAndClose := func(to, from io.ReadWriteCloser) {
		_, _ = io.Copy(to, from) // an error ends the connection, as EOF does
		to.Close()
		from.Close()
	}
	go copyAndClose(a, b)
	copyAndClose(b, a)
}
