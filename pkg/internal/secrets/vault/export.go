package vault

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
)

// importingKey is the only custom metadata of a secret while Import is writing it.
const importingKey = "slipway.dev/importing"

// Secret is everything that can be read at one path, as a backup stores it. It is the same for OpenBao and Vault.
type Secret struct {
	Settings secretSettings `json:"settings"`
	Current  int            `json:"current"`
	// Versions holds the readable versions.
	Versions map[int]json.RawMessage `json:"versions"`
	// Deleted holds the versions that have been deleted, and can be undeleted.
	Deleted map[int]json.RawMessage `json:"deleted,omitempty"`
}

type exportFunc = func(path string, secret Secret) error

// Export calls visit with every secret of the engine.
func (e *Engine) Export(ctx context.Context, visit exportFunc) error {
	return e.walk(ctx, "", func(path string) error { return e.exportSecret(ctx, path, visit) })
}

func (e *Engine) exportSecret(ctx context.Context, path string, visit exportFunc) error {
	metadata, err := e.readMetadata(ctx, path)
	if err != nil || !metadata.exists {
		return err
	}

	secret := Secret{Settings: metadata.secretSettings, Current: metadata.Current, Versions: map[int]json.RawMessage{}}
	for version := range metadata.Versions {
		data, err := e.readVersion(ctx, path, version)
		if err != nil {
			return err
		}
		if data != nil {
			secret.Versions[version] = data
		}
	}

	if len(secret.Versions) < len(metadata.Versions) {
		if secret.Deleted, err = e.readCopies(ctx, path, metadata); err != nil {
			return err
		}
		// A version that has been undeleted still has its copy.
		for version := range secret.Versions {
			delete(secret.Deleted, version)
		}
	}
	return visit(path, secret)
}

// Import writes a secret with its original version numbers, unless the path already has a secret. It resumes an import
// that was interrupted.
func (e *Engine) Import(ctx context.Context, path string, secret Secret) (written bool, err error) {
	existing, err := e.readMetadata(ctx, path)
	if err != nil || (existing.exists && existing.CustomMetadata[importingKey] == "") {
		return false, err
	}
	if err := e.importVersions(ctx, path, secret, existing.Current); err != nil {
		return false, err
	}

	if deleted := slices.Collect(maps.Keys(secret.Deleted)); len(deleted) > 0 {
		if err := e.copyBeforeDelete(ctx, path, deleted); err != nil {
			return false, err
		}
		if err := e.write(ctx, e.serverPath("delete", path), params{"versions": deleted}); err != nil {
			return false, err
		}
	}

	// The last write removes importingKey. With a null, the server would keep the custom metadata as it is.
	if secret.Settings.CustomMetadata == nil {
		secret.Settings.CustomMetadata = map[string]string{}
	}
	return true, e.write(ctx, e.serverPath("metadata", path), secret.Settings)
}

// importVersions marks a secret as being imported, and writes its versions after lastWritten. The server numbers
// versions consecutively, so each missing one is written as an empty placeholder, and then destroyed.
func (e *Engine) importVersions(ctx context.Context, path string, secret Secret, lastWritten int) error {
	versions := map[int]json.RawMessage{}
	maps.Copy(versions, secret.Versions)
	maps.Copy(versions, secret.Deleted)
	oldest := slices.Min(append(slices.Collect(maps.Keys(versions)), secret.Current))

	// The secret may have more versions than its own limit now allows. Placeholders before oldest exceed this limit,
	// so the server drops them by itself.
	importing := secretSettings{
		MaxVersions:    secret.Current - oldest + 1,
		CustomMetadata: map[string]string{importingKey: "true"},
	}
	if err := e.write(ctx, e.serverPath("metadata", path), importing); err != nil {
		return err
	}

	var placeholders []int
	for version := 1; version <= secret.Current; version++ {
		data := versions[version]
		if data == nil {
			data = json.RawMessage("{}")
			if version >= oldest {
				placeholders = append(placeholders, version)
			}
		}
		if version > lastWritten {
			if err := e.write(ctx, e.serverPath("data", path), params{"data": data}); err != nil {
				return err
			}
		}
	}
	if len(placeholders) == 0 {
		return nil
	}
	return e.write(ctx, e.serverPath("destroy", path), params{"versions": placeholders})
}
