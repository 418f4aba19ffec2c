<!-- A 7-joint arm of 0.95 m with a two-finger gripper, on a table whose top is at z = 0. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <option timestep="0.008" integrator="implicitfast"/>

  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
    <global azimuth="150" elevation="-22"/>
  </visual>
  <statistic extent="1.1" center="0.28 0 0.25"/>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.55 0.66 0.8" rgb2="0.9 0.92 0.95" width="64" height="384"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.72 0.74 0.76" rgb2="0.62 0.65 0.68" width="128" height="128"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2" specular="0"/>
    <material name="wood" rgba="0.78 0.68 0.54 1" specular="0.1"/>
    <material name="shell" rgba="0.93 0.93 0.91 1" specular="0.3"/>
    <material name="metal" rgba="0.3 0.32 0.36 1" specular="0.3"/>
    <material name="rubber" rgba="0.1 0.1 0.11 1" specular="0"/>
  </asset>

  <default>
    <default class="trim">
      <geom type="cylinder" contype="0" conaffinity="0" mass="0" material="metal"/>
    </default>
    <default class="robot">
      <!-- `armature` is the rotor inertia reflected through the gearbox, in kg m^2. -->
      <geom type="capsule" material="shell" friction="0.5"/>
      <default class="large">
        <joint armature="0.25" damping="0.5" range="-2.9 2.9"/>
        <position kp="400" kv="35" forcerange="-60 60" inheritrange="1"/>
      </default>
      <default class="medium">
        <joint armature="0.12" damping="0.3" range="-2.9 2.9"/>
        <position kp="250" kv="17" forcerange="-36 36" inheritrange="1"/>
      </default>
      <default class="small">
        <joint armature="0.04" damping="0.1" range="-2.9 2.9"/>
        <position kp="80" kv="4" forcerange="-12 12" inheritrange="1"/>
      </default>
      <default class="finger">
        <joint type="slide" range="0 0.05" armature="0.3"/>
        <position kp="1200" kv="35" forcerange="-40 40" inheritrange="1"/>
        <geom type="box" size="0.011 0.005 0.034" mass="0.04" friction="1.2" material="rubber" solref="0.016 1"/>
      </default>
    </default>
  </default>

  <worldbody>
    <light type="directional" pos="1.1 -1.2 3" dir="-0.3 0.4 -1" diffuse="0.5 0.5 0.48" specular="0.2 0.2 0.2"/>
    <camera name="front" pos="1.7 -0.9 0.9" xyaxes="0.54 0.84 0 -0.3 0.2 0.93"/>
    <geom name="floor" type="plane" size="0 0 0.5" pos="0 0 -0.72" material="tiles"/>
    <geom name="table" type="box" size="0.62 0.75 0.04" pos="0.36 0 -0.04" friction="0.4" material="wood"/>
    <geom class="trim" size="0.03 0.32" pos="0.9 0.67 -0.4"/>
    <geom class="trim" size="0.03 0.32" pos="0.9 -0.67 -0.4"/>
    <geom class="trim" size="0.03 0.32" pos="-0.18 0.67 -0.4"/>
    <geom class="trim" size="0.03 0.32" pos="-0.18 -0.67 -0.4"/>

    <body name="base" childclass="robot">
      <geom class="trim" size="0.095 0.008" pos="0 0 0.008"/>
      <geom name="base" size="0.06" fromto="0 0 0.03 0 0 0.1" material="metal"/>
      <body name="shoulder" pos="0 0 0.27">
        <joint name="base_turn" class="large" axis="0 0 1"/>
        <geom class="trim" size="0.052" fromto="0 0 -0.15 0 0 0" material="shell" mass="1.5"/>
        <body name="upper_arm_root">
          <joint name="shoulder" class="large" axis="0 1 0" range="-1.9 1.9"/>
          <geom class="trim" size="0.062" fromto="0 -0.065 0 0 0.065 0" mass="1.5"/>
          <body name="upper_arm">
            <joint name="upper_arm_turn" class="medium" axis="0 0 1"/>
            <geom name="upper_arm" size="0.046" fromto="0 0 0.02 0 0 0.34" mass="1.8"/>
            <body name="elbow" pos="0 0 0.38">
              <joint name="elbow" class="medium" axis="0 1 0" range="0.05 2.7"/>
              <geom class="trim" size="0.05" fromto="0 -0.053 0 0 0.053 0" mass="0.9"/>
              <body name="forearm">
                <joint name="forearm_turn" class="small" axis="0 0 1"/>
                <geom name="forearm" size="0.038" fromto="0 0 0.06 0 0 0.31" mass="1"/>
                <body name="wrist" pos="0 0 0.36">
                  <joint name="wrist" class="small" axis="0 1 0" range="-2 2"/>
                  <geom class="trim" size="0.04" fromto="0 -0.043 0 0 0.043 0" mass="0.4"/>
                  <body name="hand">
                    <joint name="hand_turn" class="small" axis="0 0 1"/>
                    <geom name="wrist" size="0.032" fromto="0 0 0.04 0 0 0.08" mass="0.2"/>
                    <geom name="palm" size="0.02" fromto="0 -0.045 0.115 0 0.045 0.115" mass="0.25" material="metal"/>
                    <site name="grasp" pos="0 0 0.185" group="5"/>
                    <body name="left_finger" pos="0 0.006 0.165">
                      <joint name="left_finger" class="finger" axis="0 1 0"/>
                      <geom name="left_finger" class="finger"/>
                    </body>
                    <body name="right_finger" pos="0 -0.006 0.165">
                      <joint name="right_finger" class="finger" axis="0 -1 0"/>
                      <geom name="right_finger" class="finger"/>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <!-- Adjacent bodies, whose joint ranges prevent collisions between them. -->
  <contact>
    <exclude body1="upper_arm" body2="forearm"/>
    <exclude body1="forearm" body2="hand"/>
    <exclude body1="left_finger" body2="right_finger"/>
  </contact>

  <actuator>
    <position name="base_turn" joint="base_turn" class="large"/>
    <position name="shoulder" joint="shoulder" class="large"/>
    <position name="upper_arm_turn" joint="upper_arm_turn" class="medium"/>
    <position name="elbow" joint="elbow" class="medium"/>
    <position name="forearm_turn" joint="forearm_turn" class="small"/>
    <position name="wrist" joint="wrist" class="small"/>
    <position name="hand_turn" joint="hand_turn" class="small"/>
    <position name="left_finger" joint="left_finger" class="finger"/>
    <position name="right_finger" joint="right_finger" class="finger"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0.55 0 1.87 0 0.7216 0 0.002 0.002" ctrl="0 0.55 0 1.87 0 0.7216 0 0.002 0.002"/>
  </keyframe>
</mujoco>
