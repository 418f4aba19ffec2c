<!-- A 12 kg quadruped: 0.38 m between the hips, 0.42 m legs, three geared motors per leg. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast"/>

  <visual>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
  </visual>
  <statistic extent="0.9" center="0 0 0.2"/>

  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.55 0.66 0.8" rgb2="0.9 0.92 0.95" width="64" height="384"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.72 0.74 0.76" rgb2="0.62 0.65 0.68" width="128" height="128"/>
    <material name="tiles" texture="tiles" texuniform="true" texrepeat="2 2" specular="0"/>
    <material name="shell" rgba="0.93 0.93 0.91 1" specular="0.3"/>
    <material name="metal" rgba="0.3 0.32 0.36 1" specular="0.3"/>
    <material name="rubber" rgba="0.1 0.1 0.11 1" specular="0"/>
  </asset>

  <default>
    <default class="robot">
      <!-- `armature` is the rotor inertia reflected through the gearbox, in kg m^2. -->
      <joint axis="0 1 0" armature="0.005" damping="0.02" actuatorfrcrange="-24 24"/>
      <position kp="30" kv="0.7" inheritrange="1"/>
      <!-- The geoms collide with the floor. Shins and feet also collide with those of other legs (bit value 2). -->
      <geom contype="1" conaffinity="0" friction="0.8" material="shell"/>
      <default class="roll">
        <joint axis="1 0 0" range="-0.75 0.75"/>
      </default>
      <default class="hip">
        <joint range="-0.7 2.6"/>
      </default>
      <default class="knee">
        <joint range="-2.7 -0.7" actuatorfrcrange="-33 33"/>
      </default>
      <default class="motor">
        <geom type="cylinder" size="0.044" mass="0.6" material="metal"/>
      </default>
      <default class="drive">
        <geom type="cylinder" size="0.04" fromto="0 -0.022 0 0 0.022 0" mass="0.6" contype="0"/>
      </default>
      <default class="thigh">
        <geom type="capsule" size="0.021" fromto="0 0 0 0 0 -0.19" mass="0.3"/>
      </default>
      <default class="kneecap">
        <geom type="sphere" size="0.032" mass="0.05" material="metal"/>
      </default>
      <default class="shin">
        <geom type="capsule" size="0.011" fromto="0 0 0 0 0 -0.17" mass="0.1" material="metal" contype="3" conaffinity="2"/>
      </default>
      <default class="foot">
        <geom type="sphere" size="0.022" pos="0 0 -0.21" mass="0.05" material="rubber" contype="3" conaffinity="2"/>
      </default>
    </default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="0 0 0.5" friction="0.8" material="tiles"/>

    <body name="trunk" pos="0 0 0.45" childclass="robot">
      <freejoint name="root"/>
      <light type="directional" mode="trackcom" pos="2.4 -3.2 8" dir="-0.3 0.4 -1" diffuse="0.5 0.5 0.48" specular="0.2 0.2 0.2"/>
      <camera name="side" mode="trackcom" pos="0.5 -1.3 0.3" xyaxes="1 0.4 0 -0.1 0.2 1"/>
      <geom name="trunk" type="box" size="0.21 0.058 0.055" mass="4.9"/>
      <geom name="head" type="capsule" size="0.038" fromto="0.225 -0.02 0.012 0.225 0.02 0.012" mass="0.3" material="rubber"/>

      <body name="front_left_hip" pos="0.19 0.05 0">
        <joint name="front_left_roll" class="roll"/>
        <geom name="front_left_motor" class="motor" fromto="0 0.01 0 0 0.055 0"/>
        <body name="front_left_thigh" pos="0 0.08 0">
          <joint name="front_left_hip" class="hip"/>
          <geom class="drive"/>
          <geom name="front_left_thigh" class="thigh"/>
          <body name="front_left_shank" pos="0 0 -0.21">
            <joint name="front_left_knee" class="knee"/>
            <geom name="front_left_knee" class="kneecap"/>
            <geom name="front_left_shin" class="shin"/>
            <geom name="front_left_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="front_right_hip" pos="0.19 -0.05 0">
        <joint name="front_right_roll" class="roll"/>
        <geom name="front_right_motor" class="motor" fromto="0 -0.01 0 0 -0.055 0"/>
        <body name="front_right_thigh" pos="0 -0.08 0">
          <joint name="front_right_hip" class="hip"/>
          <geom class="drive"/>
          <geom name="front_right_thigh" class="thigh"/>
          <body name="front_right_shank" pos="0 0 -0.21">
            <joint name="front_right_knee" class="knee"/>
            <geom name="front_right_knee" class="kneecap"/>
            <geom name="front_right_shin" class="shin"/>
            <geom name="front_right_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="rear_left_hip" pos="-0.19 0.05 0">
        <joint name="rear_left_roll" class="roll"/>
        <geom name="rear_left_motor" class="motor" fromto="0 0.01 0 0 0.055 0"/>
        <body name="rear_left_thigh" pos="0 0.08 0">
          <joint name="rear_left_hip" class="hip"/>
          <geom class="drive"/>
          <geom name="rear_left_thigh" class="thigh"/>
          <body name="rear_left_shank" pos="0 0 -0.21">
            <joint name="rear_left_knee" class="knee"/>
            <geom name="rear_left_knee" class="kneecap"/>
            <geom name="rear_left_shin" class="shin"/>
            <geom name="rear_left_foot" class="foot"/>
          </body>
        </body>
      </body>

      <body name="rear_right_hip" pos="-0.19 -0.05 0">
        <joint name="rear_right_roll" class="roll"/>
        <geom name="rear_right_motor" class="motor" fromto="0 -0.01 0 0 -0.055 0"/>
        <body name="rear_right_thigh" pos="0 -0.08 0">
          <joint name="rear_right_hip" class="hip"/>
          <geom class="drive"/>
          <geom name="rear_right_thigh" class="thigh"/>
          <body name="rear_right_shank" pos="0 0 -0.21">
            <joint name="rear_right_knee" class="knee"/>
            <geom name="rear_right_knee" class="kneecap"/>
            <geom name="rear_right_shin" class="shin"/>
            <geom name="rear_right_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="front_left_roll" joint="front_left_roll" class="roll"/>
    <position name="front_left_hip" joint="front_left_hip" class="hip"/>
    <position name="front_left_knee" joint="front_left_knee" class="knee"/>
    <position name="front_right_roll" joint="front_right_roll" class="roll"/>
    <position name="front_right_hip" joint="front_right_hip" class="hip"/>
    <position name="front_right_knee" joint="front_right_knee" class="knee"/>
    <position name="rear_left_roll" joint="rear_left_roll" class="roll"/>
    <position name="rear_left_hip" joint="rear_left_hip" class="hip"/>
    <position name="rear_left_knee" joint="rear_left_knee" class="knee"/>
    <position name="rear_right_roll" joint="rear_right_roll" class="roll"/>
    <position name="rear_right_hip" joint="rear_right_hip" class="hip"/>
    <position name="rear_right_knee" joint="rear_right_knee" class="knee"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.328 1 0 0 0  0 0.85 -1.5  0 0.85 -1.5  0 0.85 -1.5  0 0.85 -1.5"
         ctrl="0 0.85 -1.5  0 0.85 -1.5  0 0.85 -1.5  0 0.85 -1.5"/>
  </keyframe>
</mujoco>
