package state

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"

	"slipway.dev/slipway/apis/v1alpha1"
)

// A field that is added to Settings, and forgotten in one of these methods, would never cause a roll.
func TestEveryFieldOfSettingsCausesARoll(t *testing.T) {
	changed := Settings{
		Release:     Release{Version: "v1.35.1+k3s1"},
		APIServer:   v1alpha1.APIServer{Audit: v1alpha1.Audit{Level: v1alpha1.AuditMetadata}},
		Controllers: Controllers{ForNodes: true},
		RestartedAt: "now",
	}
	for field, value := range reflect.ValueOf(changed).Fields() {
		var settings Settings
		reflect.ValueOf(&settings).Elem().FieldByIndex(field.Index).Set(value)
		cluster := Cluster{}.WithSettings(settings)
		require.Equal(t, settings, cluster.Settings(), field.Name)
		require.NotEqual(t, Settings{}.Revision(), cluster.Revision(), field.Name)
	}
}

func TestShouldRun(t *testing.T) {
	for name, test := range map[string]struct {
		power     v1alpha1.Power
		lifecycle Lifecycle
		keeper    KeeperState
		want      bool
	}{
		"On, after sleep": {v1alpha1.PowerOn, Active, KeeperState{Asleep: true}, true},
		"Off":             {v1alpha1.PowerOff, Active, KeeperState{}, false},
		"Auto and awake":  {v1alpha1.PowerAuto, Active, KeeperState{}, true},
		"Auto and asleep": {v1alpha1.PowerAuto, Active, KeeperState{Asleep: true}, false},
		"a spare":         {v1alpha1.PowerAuto, Spare, KeeperState{Asleep: true, SleptAsSpare: true}, false},
		"a claimed spare": {v1alpha1.PowerAuto, Active, KeeperState{Asleep: true, SleptAsSpare: true}, true},
	} {
		cluster := Cluster{Power: test.power, Lifecycle: test.lifecycle}
		require.Equal(t, test.want, cluster.ShouldRun(test.keeper), name)
	}
}
